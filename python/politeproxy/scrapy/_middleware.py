"""Addresses each request to the proxy, and takes back those that the proxy tells to come again later."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from time import monotonic
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.defer import Deferred
from twisted.internet.error import ConnectionRefusedError as TwistedConnectionRefusedError

from ._addon import Addon
from ._handlers import context_options, has_browser
from ._hosts import Host
from ._route import HOLD_SECONDS, Route
from ._scheduler import DUE, POLL_SECONDS

# The key in `meta` for the attempts that the proxy has made so far.
ATTEMPTS = "_politeproxy_attempts"
# The key for the options of a browser's context, and that for the spider's own while ours are in their place.
CONTEXT, OWN_CONTEXT = "playwright_context_kwargs", "_politeproxy_context"
# The proxy is asked again this soon at the latest, since a pause may be lifted.
RECHECK_SECONDS = 30
# These may never end. A host's requests wait out this many rounds of each, and then go to the spider as failures.
ROUNDS = {"blocked": 2, "robots-unreachable": 10, "pool-down": 10, "overloaded": 10, "shutting-down": 10, "down": 10}
LONGEST_ROUND_SECONDS = 60
# Each so many requests that are parked for one full queue add its wait once more, so that they come back spread out.
SPREAD = 16

logger = logging.getLogger("politeproxy")


@dataclass
class Refusal:
    reason: str
    wait: float
    # The part of the wait that any request for the host would have.
    host_wait: float


class Middleware:
    def __init__(self, crawler: Crawler) -> None:
        addon = self._addon = Addon.of(crawler)
        self._crawler, self._hosts, self._has_browser = crawler, addon.hosts, has_browser(crawler.settings)
        # The requests that are with a proxy, the timeout that each had, and the way to that proxy.
        self._routed: WeakKeyDictionary[Request, tuple[float | None, Route]] = WeakKeyDictionary()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Middleware:
        return cls(crawler)

    def process_request(self, request: Request) -> None:
        url, meta = urlparse_cached(request), request.meta
        if url.scheme not in ("http", "https") or proxy_bypass_environment(url.hostname or ""):
            return
        route, context = self._addon.route, meta.get(CONTEXT) or {}
        # Scrapy sets `_scheme_proxy` beside a proxy that it took from the environment.
        has_own_proxy = meta.get("proxy", route.url) != route.url and not meta.get("_scheme_proxy")
        is_for_browser = self._has_browser and meta.get("playwright")
        if context.get("proxy") if is_for_browser else has_own_proxy:
            self._count("bypassed")
            if self._crawler.stats.get_value("politeproxy/bypassed") == 1:
                logger.warning("Requests with a proxy of their own in `meta` are not paced; make it an upstream")
            return
        timeout = meta.get("download_timeout")
        self._routed[request] = timeout, route
        if is_for_browser:
            # The browser has the proxy already, and would pass the field on to the site.
            request.headers.pop("Proxy-Authorization", None)
            if context:
                meta[OWN_CONTEXT], meta[CONTEXT] = context, context_options(context, route)
            return
        meta["proxy"], request.headers["Proxy-Authorization"] = route.url, route.authorization
        if timeout:
            meta["download_timeout"] = timeout + HOLD_SECONDS

    async def process_response(self, request: Request, response: Response) -> Request | Response:
        if not self._restore(request):
            return response
        attempts, waited = int(number(response, "Politeproxy-Attempts")), number(response, "Politeproxy-Waited-Ms")
        self._count("attempts", attempts)
        self._count("waited_ms", int(waited))
        self._count("throttles", int(number(response, "Politeproxy-Throttles")))
        if "politeproxy; hit" in "".join(map(text, response.headers.getlist("Cache-Status"))):
            self._count("cache_hits")
        attempts += request.meta.pop(ATTEMPTS, 0)
        reason = text(response.headers.get("Politeproxy-Reason"))
        if "Politeproxy-Host-Wait" not in response.headers:
            self._host(request).answered(waited / 1000)
        else:
            waits = (number(response, name) for name in ("Retry-After", "Politeproxy-Host-Wait"))
            refusal = Refusal(reason or "site", *waits)
            has_attempts = attempts < number(response, "Politeproxy-Max-Attempts")
            if has_attempts and (again := await self._take_back(request, refusal)):
                again.meta[ATTEMPTS] = attempts
                return again
        if reason:
            self._count(f"refused/{reason}")
        return response

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        if not (route := self._restore(request)):
            return None
        if self._addon.revive() or route is not self._addon.route or self._addon.has_given_up:
            return await self._take_back(request, Refusal("restart", 0, 0))
        # Scrapy shows nothing of a refused tunnel but its status.
        if isinstance(exception, TunnelError) and "'status': 429" in str(exception):
            return await self._take_back(request, Refusal("tunnel", HOLD_SECONDS, HOLD_SECONDS))
        refused = (ConnectionRefusedError, TwistedConnectionRefusedError)
        if isinstance(exception, refused) or isinstance(exception.__cause__, refused):
            return await self._take_back(request, Refusal("down", 1, 1))
        return None

    def _restore(self, request: Request) -> Route | None:
        """A request may be saved in JOBDIR, which outlasts this proxy's address. None if it was not sent there."""
        if request not in self._routed:
            return None
        timeout, route = self._routed.pop(request)
        if timeout:
            request.meta["download_timeout"] = timeout
        if OWN_CONTEXT in request.meta:
            request.meta[CONTEXT] = request.meta.pop(OWN_CONTEXT)
        for key in ("proxy", "_scheme_proxy", "_auth_proxy"):
            request.meta.pop(key, None)
        request.headers.pop("Proxy-Authorization", None)
        # Scrapy notes the host here, and a redirect copies it. Another host's pause would then close this one.
        if request.meta.get("download_slot") == urlparse_cached(request).hostname:
            del request.meta["download_slot"]
        return route

    async def _take_back(self, request: Request, refusal: Refusal) -> Request | None:
        """Returns the request to send later, or None if the refusal is to stand."""
        host, now = self._host(request), monotonic()
        is_scheduled = request in host.under_way
        # Scrapy's pages wait for its robots.txt inside the downloader. The proxy obeys the real file in any case.
        if not is_scheduled and urlparse_cached(request).path == "/robots.txt":
            request.meta["dont_retry"] = True
            return None
        wait = self._plan(host, refusal, now, urlparse_cached(request).hostname)
        if wait is None:
            return None
        self._count(f"parked/{refusal.reason}")
        again = request.copy()
        if is_scheduled:
            again.meta[DUE] = now + wait
        elif not await self._wait_in_place(request, now + wait):
            return None
        return again

    def _plan(self, host: Host, refusal: Refusal, now: float, name: str | None) -> float | None:
        """Closes the host or narrows its window, and returns the seconds that the request is to wait."""
        reason, wait, is_open = refusal.reason, refusal.wait, now >= host.closed_until
        if reason in ROUNDS:
            host.strikes += is_open
            if host.strikes > ROUNDS[reason]:
                return None
            wait = max(wait, min(2.0 ** (host.strikes - 1), LONGEST_ROUND_SECONDS))
        elif refusal.host_wait < wait / 2:
            # The wait is for this URL, path or key, so the host's other requests go on.
            return wait * (1 + len(host.parked) / SPREAD) if reason.startswith("queue") else wait
        elif reason.startswith("queue") and len(host.under_way) > 1:
            host.window = max(1, min(host.window, len(host.under_way)) - 1)
            return 0
        else:
            # It comes back a little early, and waits for the rest in the proxy, so that no turn is missed.
            wait = min(max(wait - HOLD_SECONDS / 2, 0.5), RECHECK_SECONDS)
        if is_open and reason == "down":
            logger.warning("The proxy does not answer, so requests for %s are parked for %.0f s", name, wait)
        elif is_open and refusal.wait > 2 * HOLD_SECONDS:
            logger.info("Requests for %s are parked for %.0f s (%s)", name, max(wait, refusal.wait), reason)
        host.close(now + wait)
        return wait

    async def _wait_in_place(self, request: Request, until: float) -> bool:
        """For a request that no scheduler has, such as a pipeline's. False if the crawl is stopped meanwhile."""
        engine = self._crawler.engine
        # While it is listed there, it takes up one of CONCURRENT_REQUESTS.
        engine.downloader.active.discard(request)
        try:
            while monotonic() < until:
                if not engine.running or not engine._slot or engine._slot.closing:
                    return False
                tick: Deferred[None] = Deferred()
                call_later(POLL_SECONDS, tick.callback, None)
                await maybe_deferred_to_future(tick)
        finally:
            engine.downloader.active.add(request)
        return True

    def _host(self, request: Request) -> Host:
        return self._hosts[self._crawler.engine.downloader.get_slot_key(request)]

    def _count(self, name: str, count: int = 1) -> None:
        self._crawler.stats.inc_value(f"politeproxy/{name}", count)


def text(value: bytes | None) -> str:
    return (value or b"").decode("latin-1")


def number(response: Response, header: str) -> float:
    """0 for anything else, since a site behind a tunnel can send any header."""
    value = text(response.headers.get(header))
    return int(value) if value.isascii() and value.isdigit() and len(value) < 12 else 0
