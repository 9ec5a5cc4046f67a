"""Judges a crawl from what its site saw and its scrapers got."""

import statistics
from dataclasses import dataclass

from suites.ledger import Ledger, count_early
from suites.scraper import Tally
from suites.wild.crawls import Crawl


@dataclass
class Score:
    goodput: float  # the mean, over the crawl's scrapers, of pages got as a share of each one's limit
    refused: float  # share of requests that the site refused because of the load
    wasted: float  # share of requests that got no page, whatever the cause
    early: int
    leaked: int  # pages that could be had, and that a scraper was refused


def judge(crawl: Crawl, ledgers: list[Ledger], seconds: int, tallies: list[Tally]) -> Score:
    """There is a ledger for each of the site's limits, and a tally for each scraper."""
    shares = []
    for scraper, tally in zip(crawl.scrapers, tallies, strict=True):
        shares.append(min(1.0, tally.pages / (scraper.limit * seconds)))
    replies = [reply for ledger in ledgers for _, reply in ledger]
    return Score(
        goodput=statistics.mean(shares),
        refused=sum(reply.provoked for reply in replies) / max(1, len(replies)),
        wasted=sum(reply.status != 200 for reply in replies) / max(1, len(replies)),
        early=sum(map(count_early, ledgers)),
        leaked=sum(tally.leaked for tally in tallies),
    )


def overall(scores: dict[str, Score]) -> Score:
    rows = scores.values()
    return Score(
        goodput=statistics.mean(row.goodput for row in rows),
        refused=statistics.mean(row.refused for row in rows),
        wasted=statistics.mean(row.wasted for row in rows),
        early=sum(row.early for row in rows),
        leaked=sum(row.leaked for row in rows),
    )


def table(scores: dict[str, Score]) -> str:
    lines = [f"{'crawl':<14} goodput  refused   wasted   early  leaked"]
    for name, row in [*scores.items(), ("overall", overall(scores))]:
        shares = f"{row.goodput:7.1%}  {row.refused:7.1%}  {row.wasted:7.1%}"
        lines.append(f"{name:<14} {shares}  {row.early:6}  {row.leaked:6}")
    return "\n".join(lines)
