import sys

from scrapy import Spider
from scrapy.crawler import CrawlerProcess
from scrapy.http import Response


class Pages(Spider):
    name = "pages"

    def parse(self, response: Response) -> None:
        print(response.status, response.url)


process = CrawlerProcess({"LOG_LEVEL": "WARNING"})
process.crawl(Pages, start_urls=sys.argv[1:])
process.start()
