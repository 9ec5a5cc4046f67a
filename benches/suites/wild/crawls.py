"""Crawls as they go in the wild: a site with more than one limit or no clean refusal, and the scrapers that meet it.

Nothing here does I/O. A seed draws every number, so that no two seeds share a limit.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from suites.draw import Draw
from suites.limiters import FixedWindow, Site, Strict, TokenBucket
from suites.reply import HANG_UP, Reply, refuse
from suites.scraper import Job
from suites.wire import Request


@dataclass
class Scraper:
    job: Job
    limit: float  # the pages a second that it would get if it knew the site's rules
    host: str | None = None  # a name under .localhost, in place of the crawl's own address


@dataclass
class Crawl:
    """`answer` also names the limit that it applied: a request is early only for a silence of its own limit."""

    answer: Callable[[float, Request], tuple[Reply, str]]
    scrapers: list[Scraper]
    parts: list[Site]


def one_limit(site: Site, limit: float, disguise: Callable[[Reply], Reply]) -> Crawl:
    def answer(now: float, request: Request) -> tuple[Reply, str]:
        reply = site.answer(now)
        if reply.provoked:
            reply = disguise(reply)
        return reply, ""

    return Crawl(answer, [Scraper(Job(), limit)], [site])


def two_paths(draw: Draw) -> Crawl:
    """Search has a tight limit of its own."""
    slow = draw(0.7, 2)
    fast = draw(10, 25)
    sites = {"search": TokenBucket({0: slow}, 3, 2, 0.2), "item": TokenBucket({0: fast}, 10, 1, 0.06)}

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        name = "search" if request.path.startswith("/search") else "item"
        return sites[name].answer(now), name

    scrapers = [Scraper(Job("/search?q={}", workers=4), slow), Scraper(Job("/item/{}"), fast)]
    return Crawl(answer, scrapers, list(sites.values()))


def two_resources(draw: Draw) -> Crawl:
    """Two published quotas, named as GitHub names them."""
    quotas = {"search": round(draw(8, 15)), "core": round(draw(200, 400))}
    sites = {name: FixedWindow(quota, 30, "github", 0.12) for name, quota in quotas.items()}

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        name = "search" if request.path.startswith("/search") else "core"
        reply = sites[name].answer(now)
        reply.headers["x-ratelimit-resource"] = name
        return reply, name

    scrapers = [
        Scraper(Job("/search/code?q={}", workers=4), quotas["search"] / 30),
        Scraper(Job("/repos/o/r{}"), quotas["core"] / 30),
    ]
    return Crawl(answer, scrapers, list(sites.values()))


def two_accounts(draw: Draw) -> Crawl:
    """Two jobs, each with its own key and published quota."""
    quotas = {"Bearer free": round(draw(15, 30)), "Bearer paid": round(draw(150, 300))}
    sites = {token: FixedWindow(quota, 20, "ietf", 0.1) for token, quota in quotas.items()}

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        token = request.headers["authorization"]
        return sites[token].answer(now), token

    scrapers = [
        Scraper(Job("/v1/page/{}", workers=8, headers={"Authorization": token}), quota / 20)
        for token, quota in quotas.items()
    ]
    return Crawl(answer, scrapers, list(sites.values()))


def two_tiers(draw: Draw) -> Crawl:
    """A limit each second, and a lower one each half minute."""
    quick = draw(10, 20)
    quota = round(draw(100, 160))
    second = TokenBucket({0: quick}, 10, 1, 0.08)
    half_minute = FixedWindow(quota, 30, "date", 0.08)

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        reply = second.answer(now)
        if not reply.provoked:
            reply = half_minute.answer(now)
        return reply, ""

    scrapers = [Scraper(Job(), quota / 30)]
    return Crawl(answer, scrapers, [second, half_minute])


def bad_urls(status: int) -> Callable[[Draw], Crawl]:
    """A few URLs always answer `status`, whatever the load."""

    def make(draw: Draw) -> Crawl:
        rate = draw(8, 20)
        every = round(draw(30, 60))
        site = TokenBucket({0: rate}, 10, 1, 0.06)

        def is_bad(number: int) -> bool:
            return number % every == every - 1

        def answer(now: float, request: Request) -> tuple[Reply, str]:
            reply = site.answer(now)
            if not reply.provoked and is_bad(int(request.path.removeprefix("/page/"))):
                reply = Reply(status, 0.02)
            return reply, ""

        scrapers = [Scraper(Job(lost=is_bad), rate * (1 - 1 / every))]
        return Crawl(answer, scrapers, [site])

    return make


def platform(draw: Draw) -> Crawl:
    """Twelve subdomains stand behind one limiter."""
    rate = draw(12, 30)
    shops = 12
    site = TokenBucket({0: rate}, 15, 1, 0.08)
    scrapers = [Scraper(Job(workers=3), rate / shops, host=f"shop{n}.platform.localhost") for n in range(shops)]
    return Crawl(lambda now, _: (site.answer(now), ""), scrapers, [site])


def tenants(draw: Draw) -> Crawl:
    """Five subdomains at one address have a limiter each."""
    rates = {f"shop{n}.tenants.localhost": draw(2, 10) for n in range(5)}
    sites = {host: TokenBucket({0: rate}, 8, 1, 0.08) for host, rate in rates.items()}

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        host = request.headers["host"].partition(":")[0]
        return sites[host].answer(now), host

    scrapers = [Scraper(Job(workers=4), rate, host=host) for host, rate in rates.items()]
    return Crawl(answer, scrapers, list(sites.values()))


def rival(draw: Draw) -> Crawl:
    """Other traffic draws on the same limit."""
    rate = draw(15, 30)
    taken = rate * draw(0.25, 0.45)
    site = TokenBucket({0: rate}, 30, 1, 0.06)
    chance = random.Random(2)
    due = 0.0

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        nonlocal due
        while due <= now:
            site.answer(due)
            due += chance.expovariate(taken)
        return site.answer(now), ""

    return Crawl(answer, [Scraper(Job(), rate - taken)], [site])


def edge_cache(draw: Draw) -> Crawl:
    """A CDN serves some pages at once, and only the rest count."""
    rate = draw(4, 10)
    hits = draw(0.3, 0.6)
    chance = random.Random(3)
    site = TokenBucket({0: rate}, 10, 1, 0.3)
    cached: dict[str, bool] = {}

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        if cached.setdefault(request.path, chance.random() < hits):
            return Reply(200, 0.015), ""
        return site.answer(now), ""

    scrapers = [Scraper(Job(), rate / (1 - hits))]
    return Crawl(answer, scrapers, [site])


def forbids(draw: Draw) -> Crawl:
    """Over the limit is a bare 403 for a while."""
    quota = round(draw(25, 60))
    site = Strict(quota, 5, penalty=5, patience=200, latency=0.08)
    return one_limit(site, quota / 5, lambda _: refuse(403))


def says_why(draw: Draw) -> Crawl:
    """Over the limit is a 400 whose body says why."""
    rate = draw(5, 15)
    site = TokenBucket({0: rate}, 10, None, 0.08)

    def disguise(reply: Reply) -> Reply:
        reply.status = 400
        reply.headers = {"Content-Type": "application/json"}
        reply.body = b'{"error": {"type": "ThrottlingException", "message": "Rate exceeded"}}'
        return reply

    return one_limit(site, rate, disguise)


def hangs_up(draw: Draw) -> Crawl:
    """Over the limit the connection is closed."""
    rate = draw(5, 15)
    site = TokenBucket({0: rate}, 10, None, 0.06)
    return one_limit(site, rate, lambda _: refuse(HANG_UP))


def gateway(draw: Draw) -> Crawl:
    """Over the limit the gateway answers 502."""
    rate = draw(5, 15)
    site = TokenBucket({0: rate}, 10, None, 0.1)
    return one_limit(site, rate, lambda _: refuse(502))


def delays(draw: Draw) -> Crawl:
    """Requests are delayed first, as by nginx with no nodelay."""
    rate = draw(4, 12)
    site = Site(0.05)
    free_at = 0.0

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        nonlocal free_at
        wait = max(0.0, free_at - now)
        if wait * rate > 8:
            return refuse(503), ""
        free_at = now + wait + 1 / rate
        return Reply(200, wait + site.page().latency), ""

    return Crawl(answer, [Scraper(Job(), rate)], [site])


def stray(draw: Draw) -> Crawl:
    """One early 429 with a long wait meant nothing."""
    rate = draw(10, 25)
    at = draw(2, 6)
    sent = False
    site = TokenBucket({0: rate}, 15, 1, 0.06)

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        nonlocal sent
        if now >= at and not sent:
            sent = True
            return Reply(429, 0.02, {"Retry-After": "20"}, now + 20), ""
        return site.answer(now), ""

    return Crawl(answer, [Scraper(Job(), rate * 8 / 9)], [site])


def heavy_tail(draw: Draw) -> Crawl:
    """Latency drifts and has a long tail, whatever the load."""
    rate = draw(6, 15)
    chance = random.Random(4)
    site = TokenBucket({0: rate}, 10, 1, 0.2)

    def answer(now: float, request: Request) -> tuple[Reply, str]:
        reply = site.answer(now)
        if not reply.provoked:
            tide = 1 + 0.5 * math.sin(now / 12)
            reply.latency = min(8.0, chance.lognormvariate(math.log(0.25), 0.9) * tide)
        return reply, ""

    scrapers = [Scraper(Job(workers=24), rate)]
    return Crawl(answer, scrapers, [site])


KINDS: dict[str, Callable[[Draw], Crawl]] = {
    "two-paths": two_paths,
    "two-resources": two_resources,
    "two-accounts": two_accounts,
    "two-tiers": two_tiers,
    "always-429": bad_urls(429),
    "always-503": bad_urls(503),
    "always-403": bad_urls(403),
    "platform": platform,
    "tenants": tenants,
    "rival": rival,
    "edge-cache": edge_cache,
    "forbids": forbids,
    "says-why": says_why,
    "hangs-up": hangs_up,
    "gateway": gateway,
    "delays": delays,
    "stray": stray,
    "heavy-tail": heavy_tail,
}


def drawn(seed: str) -> dict[str, Crawl]:
    return {name: make(Draw(f"{seed} {name}")) for name, make in KINDS.items()}
