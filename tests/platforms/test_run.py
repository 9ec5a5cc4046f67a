import gzip
import hashlib
import shutil
import sys
from pathlib import Path

import pytest
from bench import BINARY, IS_WINDOWS, LARGE_PAGE, PATIENCE, eventually, numbered, scraper

GETS = {
    "urllib": "import urllib.request\nurllib.request.urlopen(url).read()",
    "httpx": "import httpx\nhttpx.get(url).raise_for_status()",
    "aiohttp": """
import aiohttp, asyncio
async def get():
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.get(url)
asyncio.run(get())""",
}


@pytest.mark.parametrize("client", GETS)
def test_a_client_is_intercepted(bench, client):
    site = bench.site()
    bench.serve()
    bench.finish(BINARY, "run", "--", sys.executable, "-c", f"url = '{site.url}/page'\n{GETS[client]}")
    [host] = bench.hosts()
    assert host["totals"]["delivered"] == 1 and not host["tunnelled"]


def test_the_exit_status_is_the_scrapers(bench):
    status = 768 if IS_WINDOWS else 7
    bench.finish(BINARY, "run", "--", sys.executable, "-c", f"raise SystemExit({status})", status=status)
    assert "cannot run" in bench.finish(BINARY, "run", "--", "no-such-program", status=127)


def test_a_second_run_has_its_pages_from_the_disk_and_the_archive_has_the_first(bench):
    site = bench.site()
    script = f"""
import hashlib, requests
assert requests.get('{site.url}/small').text == '/small'
large = requests.get('{site.url}/large').content
assert hashlib.sha256(large).hexdigest() == '{hashlib.sha256(LARGE_PAGE).hexdigest()}'
"""
    bench.finish(BINARY, "run", "--cache", "1h", "--warc", "crawl.warc.gz", "--", sys.executable, "-c", script)
    bench.finish(BINARY, "run", "--cache", "1h", "--", sys.executable, "-c", script)
    assert len(site.visits) == 2
    assert LARGE_PAGE in gzip.decompress((bench.folder / "crawl.warc.gz").read_bytes())

    bench.finish(BINARY, "cache", "purge")
    bench.finish(BINARY, "run", "--cache", "1h", "--", sys.executable, "-c", script)
    assert len(site.visits) == 4


def test_pages_that_were_stored_on_another_system_before_this_one_started_are_found(bench):
    shutil.copytree(Path(__file__).parents[1] / "data/released/cached", bench.state)
    script = """
import requests
headers = {"User-Agent": "python-requests/2.32.3", "Accept-Encoding": "gzip, deflate", "Connection": None}
assert requests.get("http://127.0.0.1:4299/large", headers=headers).content == b"x" * 400_000
"""
    bench.finish(BINARY, "run", "--offline", "--", sys.executable, "-c", script)


def test_a_url_that_failed_is_listed(bench):
    site = bench.site()
    flags = ["--failed-urls", "failed.txt", "--set", "fail_fast=true"]
    bench.finish(BINARY, "run", *flags, "--", *scraper(site, ["/pause"]), status=1)
    assert (bench.folder / "failed.txt").read_text() == f"{site.url}/pause\n"


def test_runs_with_one_state_directory_keep_one_pace_also_when_the_first_has_ended(bench):
    site = bench.site()
    command = [BINARY, "run", "--max-rate", "2", "--set", "start_rate=2", "--"]
    runs = [bench.start(*command, *scraper(site, numbered(10, "a")))]
    eventually(lambda: site.visits)
    runs += [bench.start(*command, *scraper(site, numbered(16, folder))) for folder in "bc"]
    for run in runs:
        assert run.wait(PATIENCE) == 0, run.log()
    # Apart, they would be done in half this time.
    assert site.visits[-1][0] - site.visits[0][0] > 0.85 * len(site.visits) / 2
    assert not any("cut off" in run.log() or "cannot open" in run.log() for run in runs)
