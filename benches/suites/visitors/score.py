"""Judges a crawl as the site's visitors feel it."""

import math
import statistics
from dataclasses import dataclass

from suites.visitors.model import Server, Site
from suites.visitors.sites import LARGE, SMALL

FAIR_SHARE = 1 / 3  # of the capacity that visitors leave
# The proxy's default ceilings for one host.
MAX_RATE = 10
MAX_CONCURRENCY = 8


@dataclass
class Score:
    taken: float  # the crawl's work, as a share of the capacity that visitors leave
    pace: float  # the crawl's work, as a share of what is fair; 100% is right
    slowdown: float  # visitors' mean time for a page, over that with no crawl
    first_minute: float  # the same, while the site is being learned


def judge(server: Server, learning: int, seconds: int) -> Score:
    """The first `learning` seconds are scored apart."""
    server.admit_visitors(seconds)
    site = server.site
    work = sum(page.cost for page in server.crawled if page.at >= learning)
    spare = [(1 - site.visitors(second)) * site.workers for second in range(learning, seconds)]
    fair = sum(min(ceiling(site), workers * FAIR_SHARE) for workers in spare)
    return Score(
        taken=work / sum(spare),
        pace=work / fair,
        slowdown=slowdown(server, learning, seconds),
        first_minute=slowdown(server, 0, learning),
    )


def ceiling(site: Site) -> float:
    """The most workers that a crawl can keep busy, within the proxy's ceilings and the scraper's own."""
    cost = site.page_cost
    if site.dear:
        cost += (site.dear.cost - site.page_cost) / site.dear.every
    at_once = min(MAX_CONCURRENCY, site.scraper_workers)
    rate = min(MAX_RATE, at_once / (cost + site.round_trip))
    return rate * cost * max(1, len(site.hosts))


def slowdown(server: Server, start: float, end: float) -> float:
    visits = [visit for visit in server.visits if start <= visit.at < end]
    # A short run may see no visitor.
    if not visits:
        return math.nan
    return sum(visit.took for visit in visits) / sum(visit.took_alone for visit in visits)


def mean(rows: list[Score]) -> Score:
    return Score(
        taken=statistics.mean(row.taken for row in rows),
        pace=statistics.mean(row.pace for row in rows),
        slowdown=statistics.mean(row.slowdown for row in rows),
        first_minute=statistics.mean(row.first_minute for row in rows),
    )


def table(scores: dict[str, Score]) -> str:
    lines = [f"{'site':<12}   taken     pace  slowdown  first minute"]
    for kind, names in {"small sites": SMALL, "large sites": LARGE}.items():
        rows = {name: score for name, score in scores.items() if name in names}
        if rows:
            rows[kind] = mean(list(rows.values()))
        for name, row in rows.items():
            shares = f"{row.taken:7.0%}  {row.pace:7.0%}"
            lines.append(f"{name:<12} {shares}  {row.slowdown:7.2f}x  {row.first_minute:11.2f}x")
    return "\n".join(lines)
