"""A site with no rate limiter: a few workers, which a crawl shares with the site's own visitors. It does no I/O."""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class DearPages:
    """Some of the crawl's pages, under /blame, that cost far more than the rest."""

    every: int
    cost: float


@dataclass
class Site:
    workers: int
    page_cost: float  # mean seconds of one worker for an ordinary page
    visitors: Callable[[float], float]  # the share of all workers that visitors use, at a moment
    spread: float = 0.3  # of the logarithm of a page's cost
    round_trip: float = 0.03
    dear: DearPages | None = None
    file_size: int = 0  # if set, the one worker is a line, and the cost is the time to send this many bytes
    scraper_workers: int = 16
    hosts: list[str] = field(default_factory=list)  # names under .localhost, in place of an address of its own

    def path(self, number: int) -> str:
        if self.dear and random.Random(number).randrange(self.dear.every) == 0:
            return f"/blame/{number}"
        if self.file_size:
            return f"/file/{number}"
        return f"/page/{number}"

    def cost(self, mean: float, chance: random.Random) -> float:
        return mean * chance.lognormvariate(-(self.spread**2) / 2, self.spread)


@dataclass
class Visit:
    at: float
    took: float
    took_alone: float  # had there been no crawl


@dataclass
class Work:
    at: float
    cost: float


class Server:
    """A site as it runs. Its visitors are simulated twice: beside the crawl, and alone."""

    def __init__(self, site: Site, seed: str) -> None:
        self.site = site
        self.page_chance = random.Random(f"{seed} pages")
        self.visitor_chance = random.Random(f"{seed} visitors")
        self.shared = Workers(site.workers)
        self.alone = Workers(site.workers)
        self.next_visit = 0.0
        self.visits: list[Visit] = []
        self.crawled: list[Work] = []

    def answer(self, now: float, path: str) -> float:
        """Returns the seconds until the last byte arrives."""
        self.admit_visitors(now)
        site = self.site
        mean = site.dear.cost if site.dear and path.startswith("/blame") else site.page_cost
        cost = site.cost(mean, self.page_chance)
        self.crawled.append(Work(now, cost))
        return self.shared.finish(now, cost) - now + site.round_trip

    def admit_visitors(self, until: float) -> None:
        site = self.site
        while (at := self.next_visit) <= until:
            cost = site.cost(site.page_cost, self.visitor_chance)
            took = self.shared.finish(at, cost) - at
            took_alone = self.alone.finish(at, cost) - at
            self.visits.append(Visit(at, took, took_alone))
            self.next_visit += self.visitor_chance.expovariate(site.visitors(at) * site.workers / site.page_cost)


class Workers:
    """Serves jobs in order of arrival, as a pool of PHP or WSGI workers does."""

    def __init__(self, count: int) -> None:
        self.free_at = [0.0] * count

    def finish(self, arrival: float, cost: float) -> float:
        end = max(arrival, self.free_at[0]) + cost
        heapq.heapreplace(self.free_at, end)
        return end
