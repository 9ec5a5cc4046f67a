"""Serves the sites, and crawls them all at once."""

import asyncio
import time
from functools import partial

from suites.gauntlet.score import Score, judge
from suites.ledger import Ledger
from suites.library import Library
from suites.limiters import Site
from suites.listener import listen, replying
from suites.reply import HANG_UP, Reply
from suites.scraper import Job, Target, scrape
from suites.wire import Request

ADDRESS = "127.0.1.{}"  # of each site, numbered from 1

WORKERS = 32  # the scraper's connections to each site
# Seconds crawled beyond the scored span, which begins at the first request for a page.
START_UP_ALLOWANCE = 4
LIBRARY_START_UP_ALLOWANCE = 8


class Arena:
    def __init__(self, sites: dict[str, Site]) -> None:
        self.sites = sites
        self.ledgers: dict[str, Ledger] = {name: [] for name in sites}
        self.began: float | None = None

    async def open(self) -> list[Target]:
        targets = []
        for number, name in enumerate(self.sites, start=1):
            address = ADDRESS.format(number)
            port = await listen(address, replying(partial(self.answer, name)))
            targets.append(Target(f"{address}:{port}", Job(workers=WORKERS)))
        return targets

    def answer(self, name: str, request: Request) -> Reply:
        now = self.now()
        reply = self.sites[name].answer(now)
        self.ledgers[name].append((now, reply))
        return reply

    def now(self) -> float:
        """The clock starts with the first request for a page, so that start-up time is not scored."""
        if self.began is None:
            self.began = time.monotonic()
            for site in self.sites.values():
                site.epoch = time.time()
        return time.monotonic() - self.began


async def run(sites: dict[str, Site], seconds: int, proxies: list[str], library: Library | None) -> dict[str, Score]:
    arena = Arena(sites)
    targets = await arena.open()
    if library:
        tallies = await library.scrape(targets, seconds + LIBRARY_START_UP_ALLOWANCE)
    else:
        scrapers = [scrape(target, proxies, seconds + START_UP_ALLOWANCE, rest) for target in targets]
        tallies = await asyncio.gather(*scrapers)
    scores = {}
    for name, tally in zip(sites, tallies, strict=True):
        scores[name] = judge(sites[name], arena.ledgers[name], seconds, tally)
    return scores


def rest(status: int) -> float:
    return 0.1 if status == HANG_UP else 0
