"""Crawlee with its `ThrottlingRequestManager`."""

import asyncio
import logging
from urllib.parse import urlsplit

from crawlee import ConcurrencySettings, Request, service_locator
from crawlee.crawlers import BasicCrawlingContext, HttpCrawler, HttpCrawlingContext
from crawlee.request_loaders import ThrottlingRequestManager
from crawlee.storage_clients import MemoryStorageClient
from crawlee.storages import RequestQueue
from job import OUTSTANDING, Job

AT_ONCE = 48  # fixed, so that the score is the throttling's and not the autoscaler's


def crawl(jobs: list[Job]) -> None:
    logging.disable(logging.CRITICAL)
    asyncio.run(run(jobs))


async def run(jobs: list[Job]) -> None:
    by_host = {urlsplit(job.url).netloc: job for job in jobs}
    service_locator.set_storage_client(MemoryStorageClient())
    manager = ThrottlingRequestManager(
        inner=await RequestQueue.open(),
        domains=[f"http://{host}" for host in by_host],
        request_manager_opener=RequestQueue.open,
    )
    concurrency = ConcurrencySettings(min_concurrency=AT_ONCE, desired_concurrency=AT_ONCE, max_concurrency=AT_ONCE)
    crawler = HttpCrawler(request_manager=manager, configure_logging=False, concurrency_settings=concurrency)

    async def record(request: Request, status: int | None) -> None:
        job = by_host[urlsplit(request.url).netloc]
        job.record(status)
        await manager.add_request(Request.from_url(job.next_url()))

    @crawler.router.default_handler
    async def handle(context: HttpCrawlingContext) -> None:
        await record(context.request, context.http_response.status_code)

    @crawler.failed_request_handler
    async def fail(context: BasicCrawlingContext, error: Exception) -> None:
        await record(context.request, None)

    await crawler.run([Request.from_url(job.next_url()) for job in jobs * OUTSTANDING])
