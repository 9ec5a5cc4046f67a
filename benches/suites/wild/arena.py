"""Serves each crawl's site, and runs all the crawls at once."""

import asyncio
import time
from collections import defaultdict

from suites.ledger import Ledger
from suites.library import Library
from suites.listener import NAMED_ADDRESS, listen, replying
from suites.reply import Reply
from suites.scraper import Target, scrape
from suites.wild.crawls import Crawl
from suites.wild.score import Score, judge
from suites.wire import Request

ADDRESS = "127.0.6.{}"  # of each site, numbered from 1


class Arena:
    def __init__(self, crawl: Crawl) -> None:
        self.crawl = crawl
        self.ledgers: dict[str, Ledger] = defaultdict(list)
        self.began = time.monotonic()
        for part in crawl.parts:
            part.epoch = time.time()

    async def open(self, address: str) -> list[Target]:
        scrapers = self.crawl.scrapers
        port = await listen(NAMED_ADDRESS if scrapers[0].host else address, replying(self.answer))
        return [Target(f"{scraper.host or address}:{port}", scraper.job) for scraper in scrapers]

    def answer(self, request: Request) -> Reply:
        now = time.monotonic() - self.began
        reply, limit = self.crawl.answer(now, request)
        self.ledgers[limit].append((now, reply))
        return reply


async def run(crawls: dict[str, Crawl], seconds: int, proxies: list[str], library: Library | None) -> dict[str, Score]:
    arenas = {name: Arena(crawl) for name, crawl in crawls.items()}
    targets = []
    for number, arena in enumerate(arenas.values(), start=1):
        targets += await arena.open(ADDRESS.format(number))
    if library:
        tallies = await library.scrape(targets, seconds)
    else:
        tallies = await asyncio.gather(*(scrape(target, proxies, seconds, rest) for target in targets))
    remaining = iter(tallies)
    scores = {}
    for name, arena in arenas.items():
        own = [next(remaining) for _ in arena.crawl.scrapers]
        scores[name] = judge(arena.crawl, list(arena.ledgers.values()), seconds, own)
    return scores


def rest(status: int) -> float:
    return 0.05
