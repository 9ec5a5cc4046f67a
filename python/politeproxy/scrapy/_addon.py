"""Starts or finds the proxy, and fits the other parts into Scrapy's settings."""

from __future__ import annotations

import logging
from typing import Any
from urllib.request import getproxies_environment

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import deferred_from_coro

from .._proxy import Error, Proxy, running
from ._handlers import find_stray_handler, has_browser, route_browser
from ._hosts import Hosts
from ._route import Route

# Requests wait their turn in the proxy, so a crawl of several hosts needs more of them under way than Scrapy's 16.
CONCURRENT_REQUESTS = 64
# After the HTTP cache, which must not store a refusal.
MIDDLEWARE_ORDER = 950
# A proxy that dies more often than this ends the crawl.
MAX_RESTARTS = 3
# Its connections close before its process has ended.
DYING_SECONDS = 2
STARTING_POLL_SECONDS = 0.01

logger = logging.getLogger("politeproxy")


class Addon:
    """Sends a crawl through politeproxy, and keeps the requests of a paused or full host out of the downloader."""

    route: Route
    hosts: Hosts
    scheduler_class: str | type
    was_stopped_while_parked = False
    # Once this is set, the scheduler gives out no request.
    has_given_up = False

    def __init__(self, crawler: Crawler) -> None:
        self._proxy: Proxy | None = None
        self._crawler, self._restarts = crawler, 0
        crawler.signals.connect(self._check_handlers, signals.spider_opened)
        crawler.signals.connect(self._stop_if_never_started, signals.spider_closed)
        crawler.signals.connect(self._stop, signals.engine_stopped)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Addon:
        return cls(crawler)

    @classmethod
    def of(cls, crawler: Crawler) -> Addon:
        addon = crawler.get_addon(cls)
        assert addon, "only the add-on installs its parts"
        return addon

    def update_settings(self, settings: BaseSettings) -> None:
        self.route = self._find_or_start(settings)
        if has_browser(settings):
            route_browser(settings, self.route)
        self.hosts = Hosts(settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"), settings.getdict("DOWNLOAD_SLOTS"))
        settings.set("CONCURRENT_REQUESTS", CONCURRENT_REQUESTS, "addon")
        settings.set("SCHEDULER_PRIORITY_QUEUE", f"{__package__}._scheduler.PriorityQueue", "addon")
        settings["DOWNLOADER_MIDDLEWARES"][f"{__package__}._middleware.Middleware"] = MIDDLEWARE_ORDER
        # The user's own scheduler is kept, inside ours.
        self.scheduler_class = settings["SCHEDULER"]
        priority = max(settings.getpriority("SCHEDULER") or 0, SETTINGS_PRIORITIES["addon"])
        settings.set("SCHEDULER", f"{__package__}._scheduler.Scheduler", priority)
        if strays := [name for name in map(str, settings) if name.startswith("POLITEPROXY_")]:
            logger.warning('%s is ignored; write options as in POLITEPROXY = {"max_rate": 20}', ", ".join(strays))
        if brakes := own_brakes(settings):
            logger.warning("The proxy paces each host, so you can crawl faster without: %s", ", ".join(brakes))

    def _find_or_start(self, settings: BaseSettings) -> Route:
        options, given = dict(settings.getdict("POLITEPROXY")), getproxies_environment()
        if url := given.get("https") or given.get("http"):
            route = Route(url)
            if route.is_politeproxy():
                logger.info("Using the politeproxy at %s, which the environment names", route.url)
                if options:
                    logger.warning("The setting POLITEPROXY does not reach that proxy, and is ignored")
                return route
        return self._start(options)

    def _start(self, options: dict[str, Any], listen: str | None = None) -> Route:
        self._proxy = Proxy(options.pop("config", None), options, "scrapy", listen)
        # The other variables stay as they are, so that a pipeline's own requests are not paced.
        self._proxy.export("SSL_CERT_FILE")
        logger.info("Using politeproxy; its status page is %s", self._proxy.status_page)
        route = Route(self._proxy.url)
        if not route.is_politeproxy():
            raise Error(f"{route.url} does not answer as politeproxy; check the running daemon's `listen` address.")
        return route

    def revive(self) -> bool:
        """Starts its own proxy again if that has died, at the address that a browser has. False if it has not died."""
        if not (self._proxy and self._proxy._has_died(DYING_SECONDS * self.route.is_closed())):
            return False
        self._proxy.stop()
        self._restarts += 1
        try:
            if self._restarts > MAX_RESTARTS:
                raise Error("It has done so too often; see its log above, and whether the machine is out of memory.")
            logger.warning("The proxy has died, and is being started again; its summary will lack what came before")
            self.route = self._start(dict(self._crawler.settings.getdict("POLITEPROXY")), self.route.address)
        except Error as error:
            self._give_up("politeproxy_died", f"The proxy has died. {error}")
        return True

    async def _check_handlers(self) -> None:
        if problem := await find_stray_handler(self._crawler, self.route):
            self._give_up("politeproxy_bypassed", problem)

    def _give_up(self, reason: str, message: str) -> None:
        logger.error("Stopping the crawl. %s", message)
        self.has_given_up = True
        call_later(0, self._close, reason)

    def _close(self, reason: str) -> None:
        """Scrapy would end without waiting for a close that began before its engine ran."""
        engine = self._crawler.engine
        if engine.running:
            deferred_from_coro(engine.close_spider_async(reason=reason))
        elif engine.spider is not None:
            call_later(STARTING_POLL_SECONDS, self._close, reason)

    def _stop_if_never_started(self) -> None:
        """Such an engine does not say that it has stopped."""
        if self._crawler.engine.start_time is None:
            self._stop()

    def _stop(self) -> None:
        if self._proxy and self._proxy in running:
            self._proxy._stop(has_parked_requests=self.was_stopped_while_parked)
            logger.info("The proxy's summary:\n%s", self._proxy.summary.rstrip())


def own_brakes(settings: BaseSettings) -> list[str]:
    """A new project has the first two."""
    is_braking = {
        "DOWNLOAD_DELAY": settings.getfloat("DOWNLOAD_DELAY") > 0,
        "CONCURRENT_REQUESTS_PER_DOMAIN": settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN") == 1,
        "AUTOTHROTTLE_ENABLED": settings.getbool("AUTOTHROTTLE_ENABLED"),
    }
    return [f"{name} = {settings[name]}" for name, brakes in is_braking.items() if brakes]
