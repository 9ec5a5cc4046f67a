import sys

from scrapy import Spider
from scrapy.crawler import CrawlerProcess
from scrapy.http import Response

SETTINGS = {
    "AUTOTHROTTLE_ENABLED": False,
    "DOWNLOAD_DELAY": 0,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
    "DOWNLOAD_TIMEOUT": 240,
    "DOWNLOAD_VERIFY_CERTIFICATES": True,
    "RETRY_ENABLED": False,
    "HTTPERROR_ALLOW_ALL": True,
    "LOG_LEVEL": "WARNING",
}


class Pages(Spider):
    name = "pages"

    def parse(self, response: Response) -> None:
        print(response.status, response.url)


process = CrawlerProcess(SETTINGS)
process.crawl(Pages, start_urls=sys.argv[1:])
process.start()
