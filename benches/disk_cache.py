"""Hits from the cache on disk, in a small store and a large one, beside Squid's."""

import socket
import time
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPResponse
from statistics import median

from client import connect
from lab import Failure, Lab
from load import Load, Round, Wrk, measure
from origin import LARGE_PAGE, LARGE_PATH, USER_AGENT, Origin, address
from proxies import Politeproxy, Proxy, Squid
from report import ROUND_COLUMNS, Results, print_table, round_cells


def ask(connection: socket.socket, number: int) -> None:
    host = address(0)
    fields = f"Host: {host}\r\nAccept: */*\r\nUser-Agent: {USER_AGENT}\r\n"
    connection.sendall(f"GET http://{host}{LARGE_PATH % number} HTTP/1.1\r\n{fields}\r\n".encode())


def expect_page(connection: socket.socket) -> None:
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        if response.read() != LARGE_PAGE:
            raise Failure(f"expected the page, and got status {response.status}")


def fetch_all(proxy: Proxy, pages: int) -> None:
    proxy.announce(f"Fetching {pages:,} pages")
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(proxy)) for _ in range(min(pages, 8))]
        for start in range(1, pages + 1, len(connections)):
            batch = connections[: pages + 1 - start]
            for number, connection in enumerate(batch, start):
                ask(connection, number)
            for connection in batch:
                expect_page(connection)


def restarted(lab: Lab, proxy: Politeproxy) -> tuple[Politeproxy, float]:
    """A new daemon on the store of a killed one, and the seconds from its start to its first hit."""
    proxy.process.kill()
    lab.stop(proxy.process)
    started = time.monotonic()
    proxy = Politeproxy(lab, cache="1h", state=proxy.ca.parent.name)
    with connect(proxy) as connection:
        ask(connection, 1)
        expect_page(connection)
    return proxy, time.monotonic() - started


def hits(lab: Lab, proxy: Proxy, pages: int, start: int) -> Load:
    return Wrk(lab, proxy, lab.options.seconds, lab.options.connections, pages, start, LARGE_PATH).result()


def disk_cache(lab: Lab) -> Results:
    origin, most = Origin(lab), max(lab.options.pages)
    stores: dict[Proxy, int] = {}
    start_ups: dict[Proxy, float] = {}
    for pages in lab.options.pages:
        fetch_all(first := Politeproxy(lab, cache="1h"), pages)
        ours, seconds = restarted(lab, first)
        stores[ours], start_ups[ours] = pages, seconds
    if lab.options.peers:
        fetch_all(squid := Squid(lab, cache_mib=most // 10 + 100), most)
        stores[squid] = most
    # This checks each stored page. It also has every page read once before the rounds, in both stores alike.
    for proxy, pages in stores.items():
        fetch_all(proxy, pages)

    rounds: dict[Proxy, list[Round]] = {proxy: [] for proxy in stores}
    for number in range(lab.options.rounds):
        for proxy, pages in stores.items():
            proxy.announce(f"Hits among {pages:,} pages, round {number + 1}")
            start = sum(earlier.load.requests for earlier in rounds[proxy])
            rounds[proxy].append(measure(origin, proxy, partial(hits, lab, proxy, pages, start), is_cached=True))
    rows = [
        [proxy.name, f"{stores[proxy]:,}", *round_cells(results), f"{proxy.memory_mib('VmHWM'):.1f}"]
        + [f"{start_ups[proxy]:.2f}" if proxy in start_ups else ""]
        for proxy, results in rounds.items()
    ]
    print_table("Hits from disk", ["Proxy", "Pages", *ROUND_COLUMNS, "Peak RSS, MiB", "Start to first hit, s"], rows)

    def against(proxy: Proxy) -> float:
        return median(our.cpu_us / their.cpu_us for our, their in zip(rounds[ours], rounds[proxy], strict=True))

    results = {f"{most} pages start": start_ups[ours], f"{most} pages memory": ours.memory_mib("VmHWM")}
    results |= {"pages growth": against(next(iter(stores)))} if len(lab.options.pages) > 1 else {}
    return results | ({"disk Squid": 1 / against(squid)} if lab.options.peers else {})
