"""Gives the downloader only the requests whose hosts can take them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any

from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.core.scheduler import Scheduler as ScrapysScheduler
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue, DownloaderInterface
from scrapy.utils.asyncio import call_later
from scrapy.utils.misc import build_from_crawler, load_object
from twisted.internet.defer import Deferred

from ._addon import Addon
from ._lender import Lender, give_back, take
from ._rota import Rota

# The key in `meta` of a request that is handed back to be parked, and the time at which it is due.
DUE = "_politeproxy_due"
# Scrapy's engine would look at a scheduler that has given it nothing only every 5 s.
POLL_SECONDS = 0.1
# A queue of Scrapy's own that cannot skip a host is read until this many requests are parked in all.
MAX_PARKED = 100_000


class Scheduler(BaseScheduler):
    """Wraps the scheduler that the settings name."""

    def __init__(self, crawler: Crawler) -> None:
        addon = self._addon = Addon.of(crawler)
        self._inner: BaseScheduler = build_from_crawler(load_object(addon.scheduler_class), crawler)
        self._hosts, self._engine, self._is_polling = addon.hosts, crawler.engine, False
        is_scrapys = type(self._inner).next_request is ScrapysScheduler.next_request
        self._lender = None if is_scrapys else Lender(self._inner, self._hosts, self._engine.downloader)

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
        # With JOBDIR this saves them.
        for request in self._hosts.take_all():
            give_back(self._inner, request)
        return self._inner.close(reason) if hasattr(self._inner, "close") else None

    def has_pending_requests(self) -> bool:
        return self._hosts.parked > 0 or self._inner.has_pending_requests()

    def enqueue_request(self, request: Request) -> bool:
        if DUE not in request.meta:
            if self._lender:
                self._lender.note_new_request(request)
            return self._inner.enqueue_request(request)
        self._hosts.park(self._engine.downloader.get_slot_key(request), request, request.meta.pop(DUE))
        return True

    def next_request(self) -> Request | None:
        if self._addon.has_given_up:
            return None
        hosts, now, downloader = self._hosts, monotonic(), self._engine.downloader
        hosts.forget_idle(now, downloader.active)
        request = hosts.take_due(now, downloader.active)
        if request is None:
            request = self._lender.borrow(now) if self._lender else self._take_new(now)
        if request is not None:
            hosts[downloader.get_slot_key(request)].under_way.append(request)
        elif not self._is_polling and self.has_pending_requests():
            self._is_polling = True
            call_later(POLL_SECONDS, self._wake_engine)
        return request

    def _take_new(self, now: float) -> Request | None:
        hosts, downloader = self._hosts, self._engine.downloader
        while hosts.parked < MAX_PARKED and (request := take(self._inner)) is not None:
            name = downloader.get_slot_key(request)
            if hosts[name].is_open(now, downloader.active):
                return request
            hosts.park(name, request, now)
        return None

    def _wake_engine(self) -> None:
        self._is_polling = False
        # Scrapy has no public way to do this.
        if slot := self._engine._slot:
            slot.nextcall.schedule()


class PriorityQueue(DownloaderAwarePriorityQueue):
    """Scrapy's usual queue, but it skips a host that is paused or full. So that host's backlog stays on disk."""

    def __init__(self, crawler: Crawler, *args: Any, **kwargs: Any) -> None:
        super().__init__(crawler, *args, **kwargs)
        self._slots = self._downloader_interface = OpenSlots(crawler, self.pqueues)

    def push(self, request: Request) -> None:
        super().push(request)
        self._slots.rota.add(self._slots.get_slot_key(request))


class OpenSlots(DownloaderInterface):
    """Offers the queue only the host whose turn it is."""

    def __init__(self, crawler: Crawler, queues: Mapping[str, object]) -> None:
        super().__init__(crawler)
        self._hosts, self._queues, self.rota = Addon.of(crawler).hosts, queues, Rota()
        for name in queues:
            self.rota.add(name)

    def stats(self, possible_slots: Iterable[str]) -> list[tuple[int, str]]:
        now = monotonic()

        def next_turn(name: str) -> float | None:
            return self._hosts.turn_for_new(name, now, self.downloader.active) if name in self._queues else None

        name = self.rota.choose(now, next_turn)
        return [] if name is None else super().stats([name])
