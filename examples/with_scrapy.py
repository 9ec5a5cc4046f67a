import sys

from scrapy import Spider
from scrapy.crawler import CrawlerProcess
from scrapy.http import Response
from scrapy.settings import default_settings

A_DAY = 86_400
SETTINGS = {
    "AUTOTHROTTLE_ENABLED": False,
    "DOWNLOAD_DELAY": 0,
    "CONCURRENT_REQUESTS": 256,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
    "DEFAULT_REQUEST_HEADERS": {**default_settings.DEFAULT_REQUEST_HEADERS, "Politeproxy-Max-Wait": str(A_DAY)},
    "DOWNLOAD_TIMEOUT": A_DAY + 90,
    "DOWNLOAD_VERIFY_CERTIFICATES": True,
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
