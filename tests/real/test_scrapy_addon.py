import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from fleet_lab import Redis, Site
from island import on_an_island
from lab import BINARY, ROOT, Nginx, Politeproxy, Tinyproxy, eventually, python_environment

FAST = {"start_rate": 20, "max_rate": 20, "cache": "off"}
OTHER_QUEUE = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}


class Crawl:
    def __init__(self, lab, urls, settings=None, **variables):
        self.output, self.log = (lab.folder / f"crawl-{len(lab.processes)}.{end}" for end in ("out", "log"))
        settings = json.dumps({"POLITEPROXY": FAST} | (settings or {}))
        command = [sys.executable, Path(__file__).with_name("spider.py"), settings, *urls]
        with self.output.open("w") as output, self.log.open("w") as log:
            environment = python_environment(lab) | variables
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=log, start_new_session=True)
        lab.processes.append(self.process)

    def lines(self):
        return [json.loads(line) for line in self.output.read_text().split("\n")[:-1]]

    def finish(self):
        """Each page's status and URL, and the stats."""
        assert self.process.wait(120) == 0 and "Traceback" not in self.log.read_text(), self.log.read_text()
        *pages, stats = self.lines()
        return sorted((status, url) for _, status, url in pages), stats


def pausing(seconds, start="/0"):
    """The script of a site that refuses for this long, from the first request whose path starts so."""
    ends = []

    def script(path):
        if not ends and path.startswith(start):
            ends.append(time.monotonic() + seconds)
        if ends and (left := ends[0] - time.monotonic()) > 0:
            return 429, {"Retry-After": int(left) + 1}

    return script


def pages(site, count, host="127.0.0.1"):
    return [f"{site.url.replace('127.0.0.1', host)}/{number}" for number in range(count)]


def all_200(urls):
    return sorted((200, url) for url in urls)


def test_https_pages_are_paced_and_verified_and_the_counts_are_in_the_stats(lab):
    site = Nginx(lab, 5, burst=1)
    urls = [f"{site.url('https')}/{number}" for number in range(15)]
    settings = {"DOWNLOAD_VERIFY_CERTIFICATES": True, "ROBOTSTXT_OBEY": True, "DOWNLOAD_TIMEOUT": 2}
    crawl = Crawl(lab, urls, settings, POLITEPROXY_TLS__EXTRA_ROOTS=str(site.certificate))
    got, stats = crawl.finish()
    refusals = Counter(status for _, status, _ in site.requests())["429"]
    assert got == all_200(urls) and stats["politeproxy/throttles"] == refusals > 0
    assert stats["politeproxy/attempts"] == 15 + refusals and "HELD BY" in crawl.log.read_text()


@pytest.mark.parametrize(
    ("start", "settings"), [("/0", {}), ("/robots", {"ROBOTSTXT_OBEY": True}), ("/0", OTHER_QUEUE)]
)
def test_a_paused_host_holds_up_no_other_and_loses_no_page(lab, start, settings):
    paused, healthy = Site(lab, pausing(20, start)), Site(lab)
    urls = pages(paused, 60) + pages(healthy, 40, "localhost")
    got, stats = Crawl(lab, urls, {"CONCURRENT_REQUESTS": 4, "RETRY_ENABLED": False} | settings).finish()
    assert got == all_200(urls) and len(paused.visits) < 60 + 8
    assert healthy.visits[-1][0] < paused.visits[-50][0]
    assert sum(count for name, count in stats.items() if name.startswith("politeproxy/parked")) < 30


def test_a_redirect_to_a_paused_host_does_not_hold_up_the_host_that_gave_it(lab):
    paused = Site(lab, pausing(20))
    healthy = Site(lab, {"/0": (302, {"Location": f"{paused.url}/0"})}.get)
    urls = pages(healthy, 60, "localhost")
    got, _ = Crawl(lab, urls, {"CONCURRENT_REQUESTS": 2}).finish()
    assert got == all_200([f"{paused.url}/0", *urls[1:]])
    assert paused.visits[0][0] < healthy.visits[-20][0] and healthy.visits[-1][0] < paused.visits[-1][0] - 3


def test_a_paused_path_holds_up_no_other_path(lab):
    site = Site(lab)
    config = lab.write("rules.toml", "[[hosts]]\nmatch = '*'\npath = '/slow'\nmax_rate = '10/min'")
    urls = [f"{site.url}/slow/{number}" for number in range(4)] + pages(site, 30)
    got, _ = Crawl(lab, urls, {"POLITEPROXY": FAST | {"config": str(config)}}).finish()
    assert got == all_200(urls) and all(path.startswith("/slow") for _, path in site.visits[-2:])


def test_ctrl_c_does_not_wait_for_a_pause_and_jobdir_keeps_what_was_parked(lab):
    is_open = False
    site = Site(lab, lambda path: None if is_open or path in ("/robots.txt", "/0") else (429, {"Retry-After": 3600}))
    urls, job = pages(site, 20), {"JOBDIR": str(lab.folder / "job")}
    first = Crawl(lab, urls, job)
    eventually(lambda: "are parked for" in first.log.read_text())
    os.killpg(first.process.pid, signal.SIGINT)
    before, _ = first.finish()
    assert "Spider closed (shutdown)" in first.log.read_text() and len(before) <= 1
    assert "still parked count as lost" in first.log.read_text() and "to do better" not in first.log.read_text()

    is_open = True
    after, _ = Crawl(lab, [], job, POLITEPROXY_STATE_DIR=str(lab.folder / "no-pause")).finish()
    assert sorted(before + after) == all_200(urls)


def test_a_download_outside_the_scheduler_waits_too(lab):
    site = Site(lab, pausing(8, "/direct"))
    assert Crawl(lab, [f"{site.url}/direct"], {"RETRY_ENABLED": False}).finish()[0] == [(200, f"{site.url}/direct")]


def test_a_page_that_always_refuses_is_given_up_at_max_attempts(lab):
    site = Site(lab, {"/0": (429, {"Retry-After": 4})}.get)
    settings = {"POLITEPROXY": FAST | {"max_attempts": 3, "robots": "ignore"}, "RETRY_ENABLED": False}
    assert Crawl(lab, pages(site, 1), settings).finish()[0] == [(429, f"{site.url}/0")] and len(site.visits) == 3


def test_a_crawl_of_a_host_that_stays_blocked_ends(lab):
    site = Site(lab, lambda path: None if path == "/robots.txt" else (402, {"Crawler-Price": "USD 0.01"}))
    settings = {"POLITEPROXY": FAST | {"block_cooldown": 2}, "RETRY_ENABLED": False, "POLITEPROXY_CONTACT": "x"}
    crawl = Crawl(lab, pages(site, 30), settings)
    got, _ = crawl.finish()
    assert len(got) == 30 and len(site.visits) < 10 and "POLITEPROXY_CONTACT is ignored" in crawl.log.read_text()


def test_the_proxy_in_the_environment_is_used_if_it_is_ours_and_is_the_upstream_if_not(lab):
    site, ours, theirs = Site(lab), Politeproxy(lab, "[access]\nusers = { me = 's@cret' }"), Tinyproxy(lab)
    for url in (ours.url.replace("//", "//me:s%40cret@"), theirs.url):
        crawl = Crawl(lab, pages(site, 2), http_proxy=url)
        assert crawl.finish()[0] == all_200(pages(site, 2)) and "cret" not in crawl.log.read_text()
    assert ours.metric("client_responses_total", "host")["127.0.0.1"] == 2
    assert f"{site.url}/1" in theirs.log.read_text()


def test_the_users_own_proxy_is_kept_beside_a_settings_file(lab):
    site, theirs = Site(lab), Tinyproxy(lab)
    settings = {"POLITEPROXY": FAST | {"config": str(lab.write("own.toml", "[defaults]\nmax_attempts = 2"))}}
    assert Crawl(lab, pages(site, 2), settings, http_proxy=theirs.url).finish()[0] == all_200(pages(site, 2))
    assert f"{site.url}/1" in theirs.log.read_text()


def test_the_plain_recipe_outlasts_max_wait(lab):
    site, config = Site(lab, pausing(8)), lab.write("short.toml", "[defaults]\nmax_wait = 1\nstart_rate = 10")
    settings = (ROOT / "docs/guides/scrapy.md").read_text().split("```python")[-1].split("```")[0]
    recipe = (ROOT / "examples/with_scrapy.py").read_text().replace('{"LOG_LEVEL": "WARNING"}', "settings")
    recipe = f"settings = {{'COOKIES_ENABLED': False}}\nexec({settings!r}, {{}}, settings)\n{recipe}"
    command = [BINARY, "run", "--config", config, "--", sys.executable, "-c", recipe, *pages(site, 10)]
    result = subprocess.run(
        command, env=python_environment(lab), capture_output=True, text=True, timeout=90, check=True
    )
    assert sorted(result.stdout.splitlines()) == [f"200 {url}" for url in pages(site, 10)]


def shared_queue(redis):
    return {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": redis.url,
    }


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_crash_leaves_a_shared_queue_in_redis(lab, is_paused):
    redis, site = Redis(lab), Site(lab, pausing(600 * is_paused, "/"))
    crawl = Crawl(lab, pages(site, 200), shared_queue(redis) | {"POLITEPROXY": {"max_rate": 2, "robots": "ignore"}})
    eventually(lambda: redis("scard", "pages:dupefilter") == "200" and site.visits)
    time.sleep(3)
    crawl.process.kill()
    crawl.process.wait()
    assert int(redis("zcard", "pages:requests")) + len(crawl.lines()) >= 200 - 2 * 16 - 8


def test_a_paused_host_in_a_shared_queue_holds_up_none_whose_pause_is_over_and_loses_no_page(lab):
    redis, paused, healthy = Redis(lab), Site(lab, pausing(25, "/")), Site(lab, pausing(5, "/"))
    urls = pages(paused, 60) + pages(healthy, 40, "localhost")
    got, _ = Crawl(lab, urls, shared_queue(redis) | {"POLITEPROXY": FAST | {"robots": "ignore"}}).finish()
    assert got == all_200(urls) and healthy.visits[-1][0] < paused.visits[-50][0]


def test_a_proxy_that_dies_is_started_again_and_no_page_is_lost(lab):
    site = Site(lab)
    crawl = Crawl(lab, pages(site, 30), {"POLITEPROXY": FAST | {"max_rate": 4}, "RETRY_ENABLED": False})
    eventually(lambda: len(site.visits) > 5)
    pid = crawl.process.pid
    os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGKILL)
    assert crawl.finish()[0] == all_200(pages(site, 30)) and "The proxy has died" in crawl.log.read_text()


def test_time_that_a_pace_parks_requests_for_is_not_the_scrapers(lab):
    site = Site(lab)
    crawl = Crawl(lab, pages(site, 3), {"POLITEPROXY": {"max_rate": "9/min", "robots": "ignore"}})
    assert crawl.finish()[0] == all_200(pages(site, 3)) and "held at the ceiling" in crawl.log.read_text()


def handlers(name):
    return {"DOWNLOAD_HANDLERS": {"http": name, "https": name}}


@on_an_island
def test_scrapy_playwright_goes_through_the_proxy(lab):
    site = Nginx(lab, 2, burst=1, files={"robots.txt": "User-agent: *\nDisallow: /browse/private"})
    urls, private = (
        [f"{site.url('https')}/browse/{number}" for number in range(6)],
        f"{site.url('http')}/browse/private",
    )
    browser = {"PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": shutil.which("chromium-headless-shell")}}
    settings = handlers("scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler") | browser
    crawl = Crawl(lab, [*urls, private], settings, POLITEPROXY_TLS__EXTRA_ROOTS=str(site.certificate))
    got, stats = crawl.finish()
    assert got == [*all_200(urls), (403, private)]
    assert stats["playwright/page_count"] == 7 and stats["politeproxy/throttles"] > 0


@on_an_island
def test_a_handler_that_cannot_be_routed_stops_the_crawl_before_it_begins(lab):
    site = Nginx(lab, 100, burst=100)
    settings = {"DOWNLOAD_HANDLERS": {"https": "scrapy.core.downloader.handlers.http2.H2DownloadHandler"}}
    crawl = Crawl(lab, [site.url("https")], settings)
    got, _ = crawl.finish()
    assert (got, site.requests()) == ([], []) and "Spider closed (politeproxy_bypassed)" in crawl.log.read_text()
    assert "H2DownloadHandler cannot be sent through the proxy" in crawl.log.read_text()
    assert "The proxy's summary" in crawl.log.read_text()


def test_the_proxy_ends_with_a_crawl_that_is_closed_as_it_opens(lab):
    site = Site(lab)
    crawl = Crawl(lab, [site.url], {"ITEM_PIPELINES": {"__main__.Unready": 1}})
    got, _ = crawl.finish()
    assert (got, site.visits) == ([], []) and "The proxy's summary" in crawl.log.read_text()


def test_the_rota_looks_at_a_paused_host_only_when_its_pause_is_over():
    rota, asked = runpy.run_path(ROOT / "python/politeproxy/scrapy/_rota.py")["Rota"](), Counter()

    def next_turn(name):
        asked[name] += 1
        return 0 if name.startswith("open") else 100

    for name in ("open-a", "paused", "open-b"):
        rota.add(name)
    assert [rota.choose(now, next_turn) for now in range(50)] == ["open-a", "open-b"] * 25 and asked["paused"] == 1
    assert "paused" in [rota.choose(100, next_turn) for _ in range(3)]
