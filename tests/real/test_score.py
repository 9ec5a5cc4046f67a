"""Runs each suite of `benches/score` for a few seconds. No bound here depends on the machine being quick."""

import subprocess
import sys

import pytest
from lab import BINARY, ROOT, SEARCH_PATH, free_port


def run(arguments):
    command = [sys.executable, ROOT / "benches/score", *arguments.split()]
    environment = {"PATH": SEARCH_PATH, "PROXY_BINARY": BINARY}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)


def score(arguments, columns):
    """The table's figures, by row and column. Shares are in per cent."""
    result = run(arguments)
    assert result.returncode == 0, result.stderr
    heading, *lines = result.stdout.splitlines()
    assert heading.split()[1:] == " ".join(columns).split()
    rows = {}
    for line in lines:
        name, *cells = line.rsplit(maxsplit=len(columns))
        rows[name] = {column: float(cell.rstrip("%x")) for column, cell in zip(columns, cells, strict=True)}
    return rows


@pytest.mark.parametrize("fleet", ["", "--fleet 2"])
def test_the_gauntlet_counts_pages_and_no_refusal_reaches_the_scraper(fleet):
    columns = ["goodput", "refused", "early", "leaked", "slowdown", "bunched"]
    rows = score(f"gauntlet --seconds 3 --only bucket shop {fleet}", columns)
    assert list(rows) == ["bucket", "shop", "overall"]
    assert rows["bucket"]["goodput"] > 0
    assert rows["shop"]["goodput"] > 0
    # The scraper's 32 connections would overrun the bucket at once.
    assert rows["overall"]["leaked"] == 0


def test_the_wild_crawls_reach_sites_by_address_and_by_name():
    columns = ["goodput", "refused", "wasted", "early", "leaked"]
    rows = score("wild --seconds 6 --seed 2 --only two-accounts tenants", columns)
    assert list(rows) == ["two-accounts", "tenants", "overall"]
    assert rows["two-accounts"]["goodput"] > 0
    assert rows["tenants"]["goodput"] > 0
    assert rows["overall"]["leaked"] == 0


def test_visitors_suffer_less_behind_the_proxy_than_from_sixteen_requests_at_once():
    columns = ["taken", "pace", "slowdown", "first minute"]
    arguments = "visitors --seconds 6 --learning 1 --only far-blog big-fast"
    polite = score(arguments, columns)
    rude = score(f"{arguments} --peer sixteen-at-once", columns)
    assert list(polite) == ["far-blog", "small sites", "big-fast", "large sites"]
    assert 0 < polite["big-fast"]["pace"] < rude["big-fast"]["pace"]
    assert 1 <= polite["far-blog"]["slowdown"] < rude["far-blog"]["slowdown"]


def test_a_proxy_that_is_not_running_is_an_error_and_not_a_score():
    result = run(f"wild --proxy http://127.0.0.1:{free_port()}")
    assert result.returncode == 1
    assert "cannot reach" in result.stderr
    assert not result.stdout
