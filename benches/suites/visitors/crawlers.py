"""How a crawl paces itself. The peers' rules are written from their docs; the crawlers themselves do not run."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable

from suites.visitors.model import Site

Fetch = Callable[[int], Awaitable[None]]  # gets the page with this number from one host
Crawler = Callable[[Site, list[Fetch]], Awaitable[None]]


async def greedy(site: Site, hosts: list[Fetch]) -> None:
    """Fetches new pages as fast as they come."""
    numbers = itertools.count()

    async def work(fetch: Fetch) -> None:
        for number in numbers:
            await fetch(number)

    await asyncio.gather(*(work(fetch) for fetch in hosts for _ in range(site.scraper_workers)))


def one_at_a_time(rest: Callable[[float], float]) -> Crawler:
    """`rest` gives the seconds to wait after a page, from the seconds that the page took."""
    numbers = itertools.count()

    async def work(fetch: Fetch) -> None:
        for number in numbers:
            began = time.monotonic()
            await fetch(number)
            await asyncio.sleep(rest(time.monotonic() - began))

    async def crawl(site: Site, hosts: list[Fetch]) -> None:
        await asyncio.gather(*map(work, hosts))

    return crawl


PEERS: dict[str, Crawler] = {
    "sixteen-at-once": greedy,
    # What Scrapy's AutoThrottle aims at, with no least delay.
    "one-at-a-time": one_at_a_time(lambda took: 0),
    # A new Scrapy project.
    "one-a-second": one_at_a_time(lambda took: max(0, 1 - took)),
    "heritrix": one_at_a_time(lambda took: min(30, max(3, 5 * took))),
}
