"""Which hosts may be asked now, and the requests that are parked until theirs may. Time is an argument."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from scrapy import Request

from ._rota import FULL, Rota
from ._route import HOLD_SECONDS

# Beyond this many parked requests, a host's others stay in Scrapy's own queue.
MAX_PARKED_PER_HOST = 1000
FIRST_WINDOW = 3
# A host's window grows while its requests wait for less than the first, and shrinks if they wait for over the second.
SHORT_WAIT, LONG_WAIT = HOLD_SECONDS / 3, HOLD_SECONDS * 2 / 3
# Idle hosts that have nothing parked are forgotten once there are this many.
MAX_IDLE_HOSTS = 10_000


@dataclass
class Host:
    """`window` is how many of its requests may be in the downloader: enough to keep its queue in the proxy filled."""

    most: int
    window: int = FIRST_WINDOW
    closed_until: float = 0
    # How often in a row it has been closed for trouble that may never end.
    strikes: int = 0
    has_answered: bool = False
    under_way: list[Request] = field(default_factory=list)
    parked: list[tuple[float, int, Request]] = field(default_factory=list)

    def next_turn(self, now: float, downloading: Container[Request]) -> float:
        self.under_way = [request for request in self.under_way if request in downloading]
        if now < self.closed_until:
            return self.closed_until
        return now if len(self.under_way) < min(self.window, self.most) else FULL

    def is_open(self, now: float, downloading: Container[Request]) -> bool:
        return self.next_turn(now, downloading) <= now

    def close(self, until: float) -> None:
        """One request then goes first, to find out whether the wait is over."""
        self.closed_until, self.window, self.has_answered = max(self.closed_until, until), 1, False

    def answered(self, waited: float) -> None:
        # The request that tests a block gets the site's own answer, so only a second shows that the trouble is over.
        self.strikes, self.has_answered = 0 if self.has_answered else self.strikes, True
        change = 1 if waited < SHORT_WAIT else -1 if waited > LONG_WAIT else 0
        self.window = max(1, min(self.most, self.window + change))


class Hosts:
    """A host is one of Scrapy's download slots."""

    def __init__(self, concurrency: int, slots: Mapping[str, Mapping[str, int]]) -> None:
        self._concurrency, self._slots = concurrency, slots
        self._hosts: dict[str, Host] = {}
        self._with_parked: dict[str, Host] = {}
        self._rota = Rota()
        self._order = itertools.count()
        self._forget_at = MAX_IDLE_HOSTS
        self.parked = 0

    def __getitem__(self, name: str) -> Host:
        if name not in self._hosts:
            self._hosts[name] = Host(self._slots.get(name, {}).get("concurrency", self._concurrency))
        return self._hosts[name]

    def turn_for_new(self, name: str, now: float, downloading: Container[Request]) -> float:
        """When the host takes a request that is not parked."""
        if (host := self._hosts.get(name)) is None:
            return now
        turn = host.next_turn(now, downloading)
        return FULL if turn <= now and len(host.parked) >= MAX_PARKED_PER_HOST else turn

    def park(self, name: str, request: Request, until: float) -> None:
        host = self._with_parked[name] = self[name]
        heapq.heappush(host.parked, (until, next(self._order), request))
        self._rota.add(name, max(until, host.closed_until))
        self.parked += 1

    def take_due(self, now: float, downloading: Container[Request]) -> Request | None:
        def next_turn(name: str) -> float | None:
            host = self._with_parked.get(name)
            return None if host is None else max(host.parked[0][0], host.next_turn(now, downloading))

        name = self._rota.choose(now, next_turn)
        return None if name is None else self._take(name)

    def take_all(self, closed_at: float | None = None) -> list[Request]:
        """With a time, only those of the hosts that are closed then."""
        hosts = [item for item in self._with_parked.items() if closed_at is None or closed_at < item[1].closed_until]
        return [self._take(name) for name, host in hosts for _ in range(len(host.parked))]

    def _take(self, name: str) -> Request:
        host = self._with_parked[name]
        request = heapq.heappop(host.parked)[2]
        if not host.parked:
            del self._with_parked[name]
        self.parked -= 1
        return request

    def forget_idle(self, now: float, downloading: Container[Request]) -> None:
        if len(self._hosts) >= self._forget_at:
            hosts = self._hosts.items()
            self._hosts = {name: h for name, h in hosts if not h.is_open(now, downloading) or h.under_way or h.parked}
            self._forget_at = len(self._hosts) + MAX_IDLE_HOSTS
