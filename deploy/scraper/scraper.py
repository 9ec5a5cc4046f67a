"""A crawler with no manners: no delay, no retry and no robots.txt. The proxy in its environment supplies them.

START_URLS lists where to begin, and PAGES is the most to fetch from each. It prints a status and a URL per page.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urldefrag, urljoin, urlsplit
from urllib.request import Request, getproxies, urlopen

THREADS = 16
TIMEOUT = 180  # above the proxy's max_wait


class Links(HTMLParser):
    """The links of a page that stay on its site."""

    def __init__(self, url: str, html: str) -> None:
        super().__init__()
        self.url = url
        self.found: list[str] = []
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            try:
                link = urldefrag(urljoin(self.url, href)).url
            except ValueError:
                return
            if urlsplit(link)[:2] == urlsplit(self.url)[:2]:
                self.found.append(link)


def fetch(url: str) -> list[str] | None:
    """Returns the page's links, or None if it could not be had."""
    links = None
    try:
        with urlopen(Request(url, headers={"User-Agent": "example-scraper"}), timeout=TIMEOUT) as response:
            links = Links(response.url, response.read().decode(errors="replace")).found
            outcome = str(response.status)
    except HTTPError as error:
        outcome = f"{error.code} {error.headers.get('Politeproxy-Reason', '')}".strip()
    except (OSError, HTTPException, ValueError) as error:
        outcome = f"failed ({error})"
    sys.stdout.write(f"{outcome} {url}\n")
    return links


def crawl(start: str, pages: int) -> bool:
    """Goes breadth first. Returns whether every page came."""
    seen, level, complete = {start}, [start], True
    with ThreadPoolExecutor(THREADS) as pool:
        while level:
            results, level = pool.map(fetch, level), []
            for links in results:
                complete &= links is not None
                for link in links or []:
                    if link not in seen and len(seen) < pages:
                        seen.add(link)
                        level.append(link)
    return complete


def main() -> None:
    starts, pages = os.environ.get("START_URLS", "").split(), int(os.environ.get("PAGES", "100"))
    if not starts or not {"http", "https"} <= getproxies().keys():
        sys.exit("Set START_URLS, http_proxy and https_proxy.")
    # Only the proxy answers this, so it proves both the route and the trust in its CA.
    if fetch("https://politeproxy.invalid/") is None:
        sys.exit("The proxy did not answer, or its CA is not trusted. Check https_proxy and SSL_CERT_FILE.")
    with ThreadPoolExecutor(len(starts)) as pool:
        complete = list(pool.map(lambda start: crawl(start, pages), starts))
    sys.exit(0 if all(complete) else 1)


if __name__ == "__main__":
    main()
