"""Routes scrapy-playwright's browser, and finds the download handlers that would go round the proxy."""

from __future__ import annotations

from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings, default_settings

from .._proxy import Error
from ._route import PROBE_HOST, PROBE_SECONDS, Route

SCHEMES = ("http", "https")
# Playwright's own 30 s for a page, and the 150 s for which the proxy may hold it.
PAGE_MILLISECONDS = 180_000
TRUSTED_KEYS = "--ignore-certificate-errors-spki-list="


def own_handlers(settings: BaseSettings) -> dict[str, str]:
    """The name of the handler of each scheme that does not have Scrapy's usual one."""
    handlers = settings.getwithbase("DOWNLOAD_HANDLERS")
    names = {scheme: name_of(handlers[scheme]) for scheme in SCHEMES if handlers[scheme]}
    return {scheme: name for scheme, name in names.items() if name != default_settings.DOWNLOAD_HANDLERS_BASE[scheme]}


def name_of(handler: str | type) -> str:
    return handler if isinstance(handler, str) else f"{handler.__module__}.{handler.__qualname__}"


def has_browser(settings: BaseSettings) -> bool:
    return any("playwright" in name.lower() for name in own_handlers(settings).values())


def route_browser(settings: BaseSettings, route: Route) -> None:
    """scrapy-playwright reads no `meta["proxy"]`, so its browser is launched with the proxy."""
    for name in ("PLAYWRIGHT_CDP_URL", "PLAYWRIGHT_CONNECT_URL"):
        if settings.get(name):
            raise Error(f"The browser at {name} would go round the proxy; let Scrapy launch it, or drop the add-on.")
    if (settings.get("PLAYWRIGHT_BROWSER_TYPE") or "chromium") != "chromium":
        raise Error("Only Chromium can be made to trust the proxy; unset PLAYWRIGHT_BROWSER_TYPE, or drop the add-on.")
    contexts = settings.getdict("PLAYWRIGHT_CONTEXTS")
    changed = {
        "PLAYWRIGHT_LAUNCH_OPTIONS": launch_options(settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS"), route),
        "PLAYWRIGHT_CONTEXTS": {name: context_options(options, route) for name, options in contexts.items()},
    }
    for name, value in changed.items():
        settings.set(name, value, settings.getpriority(name) or "addon")
    settings.set("PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT", PAGE_MILLISECONDS, "addon")


def context_options(own: dict[str, Any], route: Route) -> dict[str, Any]:
    """A context with a profile launches a browser of its own."""
    return launch_options(own, route) if own.get("user_data_dir") or own.get("proxy") else own


def launch_options(own: dict[str, Any], route: Route) -> dict[str, Any]:
    if own.get("proxy", {}).get("server", route.url) != route.url:
        raise Error(
            "scrapy-playwright has a proxy of its own, which would go round politeproxy; "
            'take it out, and name it in POLITEPROXY = {"upstream": ...}.'
        )
    user, password = route.login
    proxy = {"server": route.url} | ({"username": user, "password": password} if user else {})
    return {**own, "proxy": proxy, "args": [*own.get("args", []), TRUSTED_KEYS + route.ca_key]}


async def find_stray_handler(crawler: Crawler, route: Route) -> str | None:
    """Has each handler ask for the name that only the proxy answers. Says what is wrong with the first that fails."""
    for scheme, name in own_handlers(crawler.settings).items():
        meta = {"proxy": route.url, "download_timeout": PROBE_SECONDS}
        probe = Request(f"{scheme}://{PROBE_HOST}/", meta=meta, headers={"Proxy-Authorization": route.authorization})
        try:
            response = await crawler.engine.downloader.handlers.download_request_async(probe)
            problem = None if "Politeproxy-Request-Id" in response.headers else "it went round"
        except Exception as error:  # noqa: BLE001
            problem = f"{type(error).__name__}: {error}"
        if problem:
            return (
                f"The download handler {name} cannot be sent through the proxy ({problem}); "
                f"take {scheme!r} out of DOWNLOAD_HANDLERS, or drop the add-on."
            )
    return None
