"""Gives the downloader only the requests whose hosts can take them."""

from __future__ import annotations

from collections.abc import Iterable
from time import monotonic
from typing import Any

from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue, DownloaderInterface
from scrapy.utils.asyncio import call_later
from scrapy.utils.misc import build_from_crawler, load_object
from twisted.internet.defer import Deferred

from ._addon import Addon

# The key in `meta` of a request that is handed back to be parked, and the time at which it is due.
DUE = "_politeproxy_due"
# Scrapy's engine would look at a scheduler that has given it nothing only every 5 s.
POLL_SECONDS = 0.1
# A queue that cannot skip a host is read until this many requests are parked in all.
MAX_PARKED = 100_000


class Scheduler(BaseScheduler):
    """Wraps the scheduler that the settings name."""

    def __init__(self, crawler: Crawler) -> None:
        addon = self._addon = Addon.of(crawler)
        self._inner: BaseScheduler = build_from_crawler(load_object(addon.scheduler_class), crawler)
        self._hosts, self._engine, self._is_polling = addon.hosts, crawler.engine, False

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Scheduler:
        return cls(crawler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __len__(self) -> int:
        return self._hosts.parked + len(self._inner)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def open(self, spider: Spider) -> Deferred[None] | None:
        return self._inner.open(spider) if hasattr(self._inner, "open") else None

    def close(self, reason: str) -> Deferred[None] | None:
        self._addon.was_stopped_while_parked = self._hosts.parked > 0
        # With JOBDIR this saves them. They have been through the duplicate filter once already.
        for request in self._hosts.take_all():
            self._inner.enqueue_request(request.replace(dont_filter=True))
        return self._inner.close(reason) if hasattr(self._inner, "close") else None

    def has_pending_requests(self) -> bool:
        return self._hosts.parked > 0 or self._inner.has_pending_requests()

    def enqueue_request(self, request: Request) -> bool:
        if DUE not in request.meta:
            return self._inner.enqueue_request(request)
        self._hosts.park(self._engine.downloader.get_slot_key(request), request, request.meta.pop(DUE))
        return True

    def next_request(self) -> Request | None:
        hosts, now, downloader = self._hosts, monotonic(), self._engine.downloader
        hosts.forget_idle(now, downloader.active)
        request = hosts.take_due(now, downloader.active)
        while request is None and hosts.parked < MAX_PARKED and (fresh := self._inner.next_request()) is not None:
            name = downloader.get_slot_key(fresh)
            if hosts[name].is_open(now, downloader.active):
                request = fresh
            else:
                hosts.park(name, fresh, now)
        if request is not None:
            hosts[downloader.get_slot_key(request)].under_way.append(request)
        elif not self._is_polling and self.has_pending_requests():
            self._is_polling = True
            call_later(POLL_SECONDS, self._wake_engine)
        return request

    def _wake_engine(self) -> None:
        self._is_polling = False
        # Scrapy has no public way to do this.
        if slot := self._engine._slot:
            slot.nextcall.schedule()


class PriorityQueue(DownloaderAwarePriorityQueue):
    """Scrapy's usual queue, but it skips a host that is paused or full. So that host's backlog stays on disk."""

    def __init__(self, crawler: Crawler, *args: Any, **kwargs: Any) -> None:
        super().__init__(crawler, *args, **kwargs)
        self._downloader_interface = OpenSlots(crawler)


class OpenSlots(DownloaderInterface):
    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._hosts = Addon.of(crawler).hosts

    def stats(self, possible_slots: Iterable[str]) -> list[tuple[int, str]]:
        now, downloading = monotonic(), self.downloader.active
        return super().stats(slot for slot in possible_slots if self._hosts.takes_new_requests(slot, now, downloading))
