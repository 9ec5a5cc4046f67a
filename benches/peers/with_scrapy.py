"""Scrapy with AutoThrottle."""

from collections.abc import AsyncIterator

from job import OUTSTANDING, Job
from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy.downloadermiddlewares import cookies
from scrapy.http import Response
from tldextract import TLDExtract

SETTINGS = {
    "AUTOTHROTTLE_ENABLED": True,
    "AUTOTHROTTLE_START_DELAY": 5,
    "AUTOTHROTTLE_TARGET_CONCURRENCY": 1.0,
    # More than is ever outstanding, so that one slow site does not hold up the rest.
    "CONCURRENT_REQUESTS": 300,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 2,
    "HTTPERROR_ALLOW_ALL": True,
    "LOG_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "RETRY_TIMES": 3,
    "TELNETCONSOLE_ENABLED": False,
}


class Pages(Spider):
    name = "pages"
    jobs: list[Job]

    async def start(self) -> AsyncIterator[Request]:
        for job in self.jobs * OUTSTANDING:
            yield self.next_request(job)

    def next_request(self, job: Job) -> Request:
        def record(response: Response) -> list[Request]:
            job.record(response.status)
            return [self.next_request(job)]

        return Request(job.next_url(), headers=job.headers, callback=record, errback=lambda _: [self.next_request(job)])


def crawl(jobs: list[Job], least_delay: float) -> None:
    # Scrapy's own would download the list of public suffixes.
    assert isinstance(cookies._split_domain, TLDExtract)
    cookies._split_domain = TLDExtract(suffix_list_urls=(), cache_dir=None)
    process = CrawlerProcess({**SETTINGS, "DOWNLOAD_DELAY": least_delay})
    process.crawl(Pages, jobs=jobs)
    process.start()
