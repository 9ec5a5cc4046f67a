"""A small client, for what wrk and hey cannot do: exact sets of hosts, held requests and slow reading."""

import http.client
import socket
import ssl
import time
from contextlib import ExitStack, closing

from lab import Failure
from origin import PAGE, PATH, USER_AGENT, address
from proxies import Proxy

MIB = 1 << 20


def connect(proxy: Proxy) -> socket.socket:
    return socket.create_connection(("127.0.0.1", proxy.port), timeout=60)


def page_request(host: str) -> bytes:
    return f"GET http://{host}{PATH} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {USER_AGENT}\r\n\r\n".encode()


def expect_page(connection: socket.socket) -> None:
    received = b""
    while not received.endswith(PAGE):
        part = connection.recv(4096)
        received += part
        if not part or not b"HTTP/1.1 200 ".startswith(received[:13]):
            raise Failure(f"expected the page, and got {received[:600]!r}")


def fetch_pages(proxy: Proxy, hosts: int) -> None:
    """Fetches and checks the page of each of the first `hosts` hosts, once."""
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(proxy)) for _ in range(min(hosts, 32))]
        for start in range(0, hosts, len(connections)):
            batch = connections[: hosts - start]
            for index, connection in enumerate(batch, start):
                connection.sendall(page_request(address(index)))
            for connection in batch:
                expect_page(connection)


class Browser:
    """Requests to one host over one connection. With `trust` it is HTTPS, and only the proxy's CA is accepted."""

    def __init__(self, proxy: Proxy, host: str, trust: ssl.SSLContext | None) -> None:
        self.connection: http.client.HTTPConnection
        if trust:
            self.prefix = ""
            self.connection = http.client.HTTPSConnection("127.0.0.1", proxy.port, timeout=60, context=trust)
            self.connection.set_tunnel(host, 443)
        else:
            self.prefix = f"http://{host}"
            self.connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=60)

    def get(self, path: str) -> http.client.HTTPResponse:
        self.connection.request("GET", self.prefix + path, headers={"User-Agent": USER_AGENT})
        response = self.connection.getresponse()
        if response.status != 200:
            raise Failure(f"{path} gave {response.status}: {response.read(600)!r}")
        return response

    def close(self) -> None:
        self.connection.close()


def trusting(proxy: Proxy) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=proxy.ca)


def visit(proxy: Proxy, host: str, trust: ssl.SSLContext | None, ask_robots: bool = False) -> float:
    """Fetches the page on a new connection, and returns the seconds that it took."""
    started = time.perf_counter()
    with closing(Browser(proxy, host, trust)) as browser:
        if ask_robots:
            browser.get("/robots.txt").read()
        if browser.get(PATH).read() != PAGE:
            raise Failure(f"{proxy.name} altered the page")
        return time.perf_counter() - started


def read_slowly(proxy: Proxy, path: str, trust: ssl.SSLContext | None, mib_per_second: float) -> int:
    """Returns the size of the body."""
    with closing(Browser(proxy, address(0), trust)) as browser:
        response, buffer, size = browser.get(path), bytearray(MIB), 0
        # A stall fills every buffer on the way, even if the proxy is slower than this reader.
        time.sleep(2)
        started = time.monotonic()
        while read := response.readinto(buffer):
            size += read
            ahead = size / MIB / mib_per_second - (time.monotonic() - started)
            if ahead < -600:
                raise Failure("the download is ten minutes late")
            time.sleep(max(0, ahead))
        return size
