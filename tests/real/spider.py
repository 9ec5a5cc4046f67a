"""A spider with the add-on. Its arguments are JSON settings, and then URLs. It prints each page, and then its stats."""

import json
import sys
import time

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy.exceptions import CloseSpider

# With cookies, Scrapy would ask the internet for the list of public suffixes.
SETTINGS = {"ADDONS": {"politeproxy.scrapy.Addon": 100}, "COOKIES_ENABLED": False, "TELNETCONSOLE_ENABLED": False}


class Pages(Spider):
    name = "pages"

    async def start(self):
        for url in sys.argv[2:]:
            if "/direct" in url:
                self.parse(await self.crawler.engine.download_async(Request(url)))
            else:
                yield Request(url, meta={"playwright": True} if "/browse" in url else {})

    def parse(self, response):
        print(json.dumps([time.time(), response.status, response.url]), flush=True)

    def closed(self, reason):
        print(json.dumps(self.crawler.stats.get_stats(), default=str))


class Unready:
    def open_spider(self):
        raise CloseSpider("unready")


process = CrawlerProcess(SETTINGS | {"HTTPERROR_ALLOW_ALL": True, "LOG_LEVEL": "INFO"} | json.loads(sys.argv[1]))
process.crawl(Pages)
process.start()
