"""Reads a scheduler that is not Scrapy's own, such as scrapy-redis's. Its queue may be shared, and outlast a crash."""

from __future__ import annotations

from contextlib import suppress

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.core.scheduler import BaseScheduler

from ._hosts import Hosts

# So a crash loses only this many requests, besides those that are being downloaded or put back.
MAX_BORROWED = 16
# One call puts back this many requests at most.
MAX_LOOKED_AT = 16
# A paused host's requests go one step behind all others, and one more for each doubling of their wait. So those that
# are due sooner come first, with priorities that a queue of few levels can hold.
MAX_DEMOTION = 16
# After finding only such requests, the queue is left alone for this long.
REST_SECONDS = 1
# The key in `meta` of a request that has been given back, and the `priority` and `dont_filter` that it had.
AS_IT_WAS = "_politeproxy_was"


class Lender:
    def __init__(self, queue: BaseScheduler, hosts: Hosts, downloader: Downloader) -> None:
        self._queue, self._hosts, self._downloader = queue, hosts, downloader
        self._rests_until = 0.0
        self._lowest_priority = 0

    def note_new_request(self, request: Request) -> None:
        self._rests_until = 0
        self._lowest_priority = min(self._lowest_priority, request.priority)

    def borrow(self, now: float) -> Request | None:
        # They are put back together, or a queue that ignores priority would offer the same one again.
        paused = self._hosts.take_all(closed_at=now)
        try:
            return self._find(now, paused) if now >= self._rests_until else None
        finally:
            for request in paused:
                self._put_back(request, now)

    def _put_back(self, request: Request, now: float) -> None:
        name = self._downloader.get_slot_key(request)
        wait = self._hosts[name].closed_until - now
        demotion = min(1 + int(wait).bit_length(), MAX_DEMOTION)
        # Each kind of queue has its own error for a priority that is out of its range.
        with suppress(Exception):
            if give_back(self._queue, request, self._lowest_priority - demotion):
                return
        # With its own priority it holds up the requests behind it, but it stays in the queue.
        if not give_back(self._queue, request):
            self._hosts.park(name, request, now)

    def _find(self, now: float, paused: list[Request]) -> Request | None:
        hosts, has_seen_all = self._hosts, False
        while len(paused) < MAX_LOOKED_AT and hosts.parked < MAX_BORROWED:
            if (request := self._queue.next_request()) is None:
                break
            has_seen_all = restore(request)
            self._lowest_priority = min(self._lowest_priority, request.priority)
            name = self._downloader.get_slot_key(request)
            if hosts[name].is_open(now, self._downloader.active):
                return request
            if now < hosts[name].closed_until:
                paused.append(request)
            else:
                hosts.park(name, request, now)
        if paused and has_seen_all:
            self._rests_until = now + REST_SECONDS
        return None


def give_back(queue: BaseScheduler, request: Request, priority: int | None = None) -> bool:
    """Whether the queue took it. It has been through the duplicate filter once already."""
    meta = {**request.meta, AS_IT_WAS: (request.priority, request.dont_filter)}
    copy = request.replace(dont_filter=True, priority=request.priority if priority is None else priority, meta=meta)
    # Some schedulers return None for a request that they have taken.
    return queue.enqueue_request(copy) is not False


def take(queue: BaseScheduler) -> Request | None:
    if (request := queue.next_request()) is not None:
        restore(request)
    return request


def restore(request: Request) -> bool:
    """Whether it had been given back."""
    if was := request.meta.pop(AS_IT_WAS, None):
        request.priority, request.dont_filter = was
    return bool(was)
