"""Judges a crawl from what the sites saw."""

import statistics
from collections import Counter
from dataclasses import dataclass

from suites.ledger import Ledger, count_early
from suites.limiters import Site
from suites.scraper import Tally


@dataclass
class Score:
    goodput: float  # pages that reached the scraper, as a share of the site's limit
    refused: float  # share of requests that the site had to refuse because of the load
    early: int  # requests that arrived while the site had asked for silence
    leaked: int  # answers other than 200 that reached the scraper
    slowdown: float  # 90th percentile of page latency, over the site's latency when idle
    bunched: float  # share of requests that arrived in a second with over twice the site's limit


def judge(site: Site, ledger: Ledger, seconds: int, tally: Tally) -> Score:
    ledger = [(at, reply) for at, reply in ledger if at < seconds]
    latencies = sorted(reply.latency for _, reply in ledger if reply.status == 200)
    per_second = Counter(int(at) for at, _ in ledger)
    crowd = 2 + 2 * max(site.capacity(second, second + 1) for second in range(seconds))
    return Score(
        goodput=min(1.0, min(len(latencies), tally.pages) / site.capacity(0, seconds)),
        refused=sum(reply.provoked for _, reply in ledger) / max(1, len(ledger)),
        early=count_early(ledger),
        leaked=tally.leaked,
        slowdown=latencies[len(latencies) * 9 // 10] / site.latency if latencies else 0.0,
        bunched=sum(count for count in per_second.values() if count > crowd) / max(1, len(ledger)),
    )


def overall(scores: dict[str, Score]) -> Score:
    rows = scores.values()
    return Score(
        goodput=statistics.mean(row.goodput for row in rows),
        refused=statistics.mean(row.refused for row in rows),
        early=sum(row.early for row in rows),
        leaked=sum(row.leaked for row in rows),
        slowdown=max(row.slowdown for row in rows),
        bunched=statistics.mean(row.bunched for row in rows),
    )


def table(scores: dict[str, Score]) -> str:
    lines = [f"{'site':<12} goodput  refused   early  leaked  slowdown  bunched"]
    for name, row in [*scores.items(), ("overall", overall(scores))]:
        lines.append(
            f"{name:<12} {row.goodput:7.1%}  {row.refused:7.1%}  {row.early:6}  {row.leaked:6}"
            f"  {row.slowdown:7.1f}x  {row.bunched:7.1%}"
        )
    return "\n".join(lines)
