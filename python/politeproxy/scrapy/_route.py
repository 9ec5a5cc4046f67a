"""How a request is addressed to the proxy."""

from __future__ import annotations

from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse
from urllib.parse import unquote, urlsplit

from .._proxy import Error

# The proxy holds a request for this long at most. A longer wait is spent outside Scrapy's downloader, so that other
# hosts go on and Ctrl-C has little to wait for.
HOLD_SECONDS = 3
PROBE_HOST = "politeproxy.invalid"
PROBE_SECONDS = 10
MOMENT_SECONDS = 0.2


class Route:
    # The hash by which Chromium trusts the proxy's CA. `is_politeproxy` learns it.
    ca_key = ""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        self._scheme, self.address = parts.scheme, parts.netloc.rpartition("@")[2]
        self.url = f"{self._scheme}://{self.address}"
        # Options go in the user name, since inside a tunnel a header would reach the site.
        user, password = self.login = unquote(parts.username or ""), unquote(parts.password or "")
        self.authorization = b"Basic " + b64encode(f"{user}+max-wait={HOLD_SECONDS}+fail-fast:{password}".encode())

    def is_closed(self) -> bool:
        """Whether nothing serves its port. This waits only a moment, so one that is merely slow is not closed."""
        try:
            self._probe(MOMENT_SECONDS)
        except (OSError, HTTPException) as error:
            return isinstance(error, ConnectionError)
        return False

    def is_politeproxy(self) -> bool:
        """Asks for the name that only politeproxy answers."""
        if self._scheme != "http":
            return False
        try:
            response, text = self._probe(PROBE_SECONDS)
        except (OSError, HTTPException) as error:
            raise Error(f"The proxy {self.url} does not answer ({error}); start it, or unset HTTPS_PROXY.") from None
        is_ours = text is not None
        if is_ours and response.getheader("Politeproxy-Reason"):
            raise Error(f"The politeproxy at {self.url} refuses requests: {text}")
        self.ca_key = response.getheader("Politeproxy-Ca-Key", "")
        return is_ours

    def _probe(self, seconds: float) -> tuple[HTTPResponse, str | None]:
        """The answer for that name, and its text if politeproxy wrote it."""
        with closing(HTTPConnection(self.address, timeout=seconds)) as connection:
            connection.request("GET", f"http://{PROBE_HOST}/", headers={"Proxy-Authorization": self.authorization})
            response = connection.getresponse()
            is_ours = response.getheader("Politeproxy-Request-Id") is not None
            return response, response.read(500).decode(errors="replace").strip() if is_ours else None
