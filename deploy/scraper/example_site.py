"""An endless tree of pages under two names, each with a rate limit. It prints a status and a URL per request."""

import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8080
BURST = 3
LINKS = 8


@dataclass
class Bucket:
    rate: float
    retry_after: int | None = None
    tokens: float = BURST
    filled: float = 0

    def take(self) -> bool:
        with LOCK:
            now = time.monotonic()
            self.tokens, self.filled = min(BURST, self.tokens + (now - self.filled) * self.rate), now
            if self.tokens < 1:
                return False
            self.tokens -= 1
            return True


LOCK = threading.Lock()
LIMITS = {"shop.test": Bucket(rate=2, retry_after=2), "news.test": Bucket(rate=5)}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        host = self.headers.get("Host", "").partition(":")[0]
        bucket, page = LIMITS.get(host), self.path.removeprefix("/") or "0"
        status, body = 200, ""
        if bucket is None or not page.isdecimal():
            status = 404
        elif not bucket.take():
            status = 429
        else:
            body = "".join(f'<a href="/{int(page) * LINKS + n}">More</a>\n' for n in range(1, LINKS + 1))
        sys.stdout.write(f"{status} {host}{self.path}\n")
        self.send_response_only(status)
        if status == 429 and bucket and bucket.retry_after:
            self.send_header("Retry-After", str(bucket.retry_after))
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    Server(("", PORT), Handler).serve_forever()
