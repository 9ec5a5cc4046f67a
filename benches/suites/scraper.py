"""A scraper with no manners: it fetches new pages as fast as they come, and never retries."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from suites.connection import Connection, routes


@dataclass
class Job:
    path: str = "/page/{}"  # filled in with each number in turn
    workers: int = 12
    headers: dict[str, str] = field(default_factory=dict)
    lost: Callable[[int], bool] = lambda number: False  # pages that no one can get


@dataclass
class Target:
    host: str  # with its port
    job: Job


@dataclass
class Tally:
    pages: int = 0
    leaked: int = 0  # pages that could be had, and that the scraper did not get


async def scrape(target: Target, proxies: list[str], seconds: float, rest: Callable[[int], float]) -> Tally:
    """`rest` gives the seconds that a worker rests after a failure, by its status, so that it does not spin."""
    job = target.job
    tally = Tally()
    numbers = itertools.count()

    async def work(proxy: str | None) -> None:
        with contextlib.closing(Connection(target.host, proxy)) as connection:
            for number in numbers:
                status = await connection.get(job.path.format(number), job.headers)
                if status == 200:
                    tally.pages += 1
                    continue
                if not job.lost(number):
                    tally.leaked += 1
                if pause := rest(status):
                    await asyncio.sleep(pause)

    workers = map(work, itertools.islice(routes(proxies), job.workers))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.gather(*workers)
    return tally
