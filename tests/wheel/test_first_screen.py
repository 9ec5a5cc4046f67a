"""The README's first screen, with an installed wheel and no other setting. It takes over five minutes."""

import json
import re
import subprocess
import sys
import time

from fleet_lab import Site
from lab import ROOT, python_environment

PAGES = 60
PAUSE_SECONDS = 300
SPIDER = """
import scrapy

class Pages(scrapy.Spider):
    name = "pages"
    start_urls = {urls}

    def parse(self, response):
        yield {{"url": response.url}}
"""


class Limit:
    """A token bucket. After its tenth page, it may refuse everything for a while."""

    def __init__(self, rate, pause):
        self.rate, self.pause, self.tokens, self.last = rate, pause, 2, time.monotonic()
        self.served, self.paused_until = 0, 0

    def __call__(self, path):
        now = time.monotonic()
        self.tokens, self.last = min(2, self.tokens + (now - self.last) * self.rate), now
        if now < self.paused_until or self.tokens < 1:
            return 429, {"Retry-After": int(max(0, self.paused_until - now)) + 1}
        self.tokens, self.served = self.tokens - 1, self.served + 1
        if self.served == 10:
            self.paused_until = now + self.pause


def test_eight_limited_sites_deliver_every_page_though_one_pauses_for_five_minutes(lab):
    limits = [Limit(rate, PAUSE_SECONDS if rate == 4 else 0) for rate in range(1, 9)]
    sites = [Site(lab, limit, host=f"127.0.0.{limit.rate}") for limit in limits]
    urls = [f"{site.url}/{number}" for site in sites for number in range(PAGES)]
    [line] = re.findall(r"^ADDONS = .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    # With cookies, Scrapy would ask the internet for the list of public suffixes.
    lab.write("settings.py", f"{line}\nCOOKIES_ENABLED = TELNETCONSOLE_ENABLED = False\nROBOTSTXT_OBEY = True\n")
    spider = lab.write("pages.py", SPIDER.format(urls=urls))
    environment = python_environment(lab) | {"SCRAPY_SETTINGS_MODULE": "settings"}
    assert "PYTHONPATH" not in environment, "install the wheel first, as .ci/release does"

    command = [sys.executable, "-m", "scrapy", "runspider", spider, "-O", "pages.json", "-L", "INFO"]
    subprocess.run(command, cwd=lab.folder, env=environment, timeout=2 * PAUSE_SECONDS, check=True)

    assert sorted(item["url"] for item in json.loads((lab.folder / "pages.json").read_text())) == sorted(urls)
    assert sum(len(site.visits) for site in sites) < 1.15 * len(urls)
    assert all(site.visits[-1][0] < limits[3].paused_until for site in sites if site is not sites[3])
