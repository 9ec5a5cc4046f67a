"""Markdown tables, and the targets that the figures are held to."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from lab import Options
from load import Round

# A key names the size that was measured, so that a smaller run cannot meet a memory target.
Results = dict[str, float]

# The key, the measure, its unit, whether more is better, what it must reach, and its goal.
TARGETS: list[tuple[str, str, str, bool, float, float | None]] = [
    ("plain nginx", "Plain requests per CPU second, against nginx", "×", True, 0.8, 1.1),
    ("plain Squid", "The same, against Squid", "×", True, 3, 5),
    ("https Squid", "Intercepted HTTPS, against Squid", "×", True, 2, 5),
    ("first visit Squid", "First HTTPS visits, against Squid", "×", True, 8, None),
    ("idle", "Memory when idle", " MiB", False, 15, 8),
    ("100000 hosts", "Memory with 100,000 hosts known", " MiB", False, 80, 60),
    ("robots.txt round 100000", "robots.txt fetched again in a crawl round them", "%", False, 0, None),
    ("10000 waiting", "Memory with 10,000 requests waiting", " MiB", False, 250, 100),
    ("5120 MiB download", "Memory added by a 5 GiB download to a slow reader", " MiB", False, 8, 2),
    ("Any exit", "CPU per request with more exits, against the fewest", "×", False, 1.5, None),
    ("A new host and session each time", "The same, for new sessions", "×", False, 1.5, None),
    ("disk Squid", "Hits from disk per CPU second, against Squid", "×", True, 1, None),
    ("100000 pages start", "From start to the first hit, with 100,000 pages on disk", " s", False, 1, None),
    ("100000 pages memory", "Peak memory while serving them", " MiB", False, 60, None),
    # These must not grow; a tenth is left for noise.
    ("hosts growth", "CPU per request with more hosts known, against the fewest", "×", False, 1.1, None),
    ("pages growth", "CPU per hit with more pages on disk, against the fewest", "×", False, 1.1, None),
    ("queue growth", "CPU per request in a deeper queue, against the shallowest", "×", False, 1.1, None),
]
ROUND_COLUMNS = [
    "CPU per request, µs",
    "Range",
    "Requests/s",
    "p50, ms",
    "p99, ms",
    "Core busy",
    "New site connections per request",
]


def spread(costs: Sequence[float]) -> list[str]:
    return [f"{median(costs):,.1f}", f"{min(costs):,.1f}–{max(costs):,.1f}"]


def round_cells(rounds: list[Round]) -> list[str]:
    return [
        *spread([r.cpu_us for r in rounds]),
        f"{median(r.load.requests / r.load.seconds for r in rounds):,.0f}",
        f"{median(r.load.p50_ms for r in rounds):.2f}",
        f"{median(r.load.p99_ms for r in rounds):.2f}",
        f"{median(r.cpu_seconds / r.load.seconds for r in rounds):.0%}",
        f"{median(r.site_connections / r.load.requests for r in rounds):.3f}",
    ]


def print_heading(options: Options) -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{model[1] if model else platform.machine()}, Linux {platform.release()}.", end=" ")
    print(f"Rounds: {options.rounds} of {options.seconds} s. Connections: {options.connections}.\n", flush=True)


def print_table(title: str, columns: list[str], rows: list[list[str]]) -> None:
    header, *body = (f"| {' | '.join(cells)} |" for cells in [columns, *rows])
    print(f"### {title}\n", header, "|---" * len(columns) + "|", *body, "", sep="\n", flush=True)


def print_targets(results: Results) -> None:
    rows = []
    for key, measure, unit, more_is_better, *bounds in TARGETS:
        value = results.get(key)
        row = [measure, "not measured" if value is None else f"{value:.2f}{unit}"]
        for bound in bounds:
            row.append("" if bound is None else f"{bound}{unit}")
            if value is not None and bound is not None:
                row[-1] += ": holds" if (value >= bound if more_is_better else value <= bound) else ": **missed**"
        rows.append(row)
    print_table("Targets", ["Measure", "Result", "Must reach", "Goal"], rows)
