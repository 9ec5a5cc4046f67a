"""Rate-limited web sites, each modelled on a limiter in common use.

A site is told when a request arrives and says what to answer. It does no I/O.
"""

import math
import random
from collections import deque
from email.utils import formatdate
from typing import Literal

from suites.reply import REFUSAL_LATENCY, Reply, refuse


class Site:
    """Times are seconds since the run began; `epoch` is that beginning as Unix time."""

    epoch = 0.0

    def __init__(self, latency: float) -> None:
        self.latency = latency
        self.random = random.Random(1)

    def page(self, headers: dict[str, str] | None = None) -> Reply:
        return Reply(200, self.latency * self.random.uniform(0.7, 1.3), headers or {})

    def answer(self, now: float) -> Reply:
        raise NotImplementedError

    def capacity(self, start: float, end: float) -> float:
        """The pages that a client who knew the limit would get at a steady pace."""
        raise NotImplementedError


class TokenBucket(Site):
    """`rates` maps a moment to the refill rate from then on."""

    def __init__(self, rates: dict[float, float], burst: int, retry_after: int | None, latency: float) -> None:
        super().__init__(latency)
        self.rates = sorted(rates.items())
        self.burst = burst
        self.retry_after = retry_after
        self.tokens = float(burst)
        self.filled_at = 0.0

    def capacity(self, start: float, end: float) -> float:
        ends = [since for since, _ in self.rates[1:]] + [math.inf]
        spans = zip(self.rates, ends, strict=True)
        return sum(rate * max(0.0, min(end, until) - max(start, since)) for (since, rate), until in spans)

    def answer(self, now: float) -> Reply:
        self.tokens = min(self.burst, self.tokens + self.capacity(self.filled_at, now))
        self.filled_at = now
        if self.tokens >= 1:
            self.tokens -= 1
            return self.page()
        if self.retry_after is None:
            return refuse(429)
        return refuse(429, {"Retry-After": str(self.retry_after)}, now + self.retry_after)


class Flaky(TokenBucket):
    """Also fails a share of requests whatever the load."""

    def __init__(self, rate: float, burst: int, share: float, latency: float) -> None:
        super().__init__({0: rate}, burst, 1, latency)
        self.share = share

    def answer(self, now: float) -> Reply:
        if self.random.random() < self.share:
            return Reply(self.random.choice([500, 502, 503]), REFUSAL_LATENCY)
        return super().answer(now)


class Maintenance(TokenBucket):
    """Goes down for a while, and says for how long."""

    def __init__(self, rate: float, down: float, up: float, latency: float) -> None:
        super().__init__({0: rate, down: 0, up: rate}, int(rate), 1, latency)
        self.down = down
        self.up = up

    def answer(self, now: float) -> Reply:
        if not self.down <= now < self.up:
            return super().answer(now)
        return Reply(503, REFUSAL_LATENCY, {"Retry-After": str(math.ceil(self.up - now))}, self.up)


class FixedWindow(Site):
    """A quota per window of the wall clock. `style` is how its headers tell of the quota."""

    def __init__(self, quota: int, window: int, style: Literal["date", "ietf", "github"], latency: float) -> None:
        super().__init__(latency)
        self.quota = quota
        self.window = window
        self.style = style
        self.reset = 0
        self.used = 0

    def capacity(self, start: float, end: float) -> float:
        return self.quota * (end - start) / self.window

    def answer(self, now: float) -> Reply:
        wall = self.epoch + now
        if wall >= self.reset:
            self.reset = (int(wall) // self.window + 1) * self.window
            self.used = 0
        self.used += 1
        headers = self.quota_headers(math.ceil(self.reset - wall))
        if self.used <= self.quota:
            return self.page(headers)
        if self.style != "github":
            headers["Retry-After"] = formatdate(self.reset, usegmt=True)
        return refuse(403 if self.style == "github" else 429, headers, self.reset - self.epoch)

    def quota_headers(self, seconds_left: int) -> dict[str, str]:
        left = max(0, self.quota - self.used)
        if self.style == "ietf":
            return {
                "RateLimit-Policy": f'"default";q={self.quota};w={self.window}',
                "RateLimit": f'"default";r={left};t={seconds_left}',
            }
        if self.style == "github":
            return {
                "x-ratelimit-limit": str(self.quota),
                "x-ratelimit-remaining": str(left),
                "x-ratelimit-reset": str(self.reset),
            }
        return {}


class Strict(Site):
    """A sliding window. Going over earns a penalty; ignoring penalties earns a ban for good."""

    def __init__(self, quota: int, window: float, penalty: int, patience: int, latency: float) -> None:
        super().__init__(latency)
        self.quota = quota
        self.window = window
        self.penalty = penalty
        self.patience = patience
        self.served: deque[float] = deque()
        self.penalised_until = 0.0
        self.refusals = 0

    def capacity(self, start: float, end: float) -> float:
        return self.quota * (end - start) / self.window

    def answer(self, now: float) -> Reply:
        if self.refusals > self.patience:
            return refuse(403)
        while self.served and self.served[0] <= now - self.window:
            self.served.popleft()
        if now >= self.penalised_until:
            if len(self.served) < self.quota:
                self.served.append(now)
                return self.page()
            self.penalised_until = now + self.penalty
        self.refusals += 1
        return refuse(429, {"Retry-After": str(math.ceil(self.penalised_until - now))}, self.penalised_until)


class Slots(Site):
    """Serves so many requests at once and refuses the rest, with no hint."""

    def __init__(self, slots: int, latency: float) -> None:
        super().__init__(latency)
        self.busy_until = [0.0] * slots

    def capacity(self, start: float, end: float) -> float:
        return len(self.busy_until) * (end - start) / self.latency

    def answer(self, now: float) -> Reply:
        if min(self.busy_until) > now:
            return refuse(503)
        return self.take_slot(now)

    def take_slot(self, now: float) -> Reply:
        slot = self.busy_until.index(min(self.busy_until))
        self.busy_until[slot] = max(now, self.busy_until[slot]) + self.page().latency
        return Reply(200, self.busy_until[slot] - now)


class SmallShop(Slots):
    """Never refuses: requests wait for a worker, and the site gets slow for every visitor."""

    def answer(self, now: float) -> Reply:
        return self.take_slot(now)
