"""Makes any scraper polite: `with politeproxy.start():` sends what Python fetches through the proxy."""

from ._proxy import Error, Proxy, start

__all__ = ["Error", "Proxy", "start"]
