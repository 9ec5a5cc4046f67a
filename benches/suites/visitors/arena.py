"""Serves the sites, and crawls them all at once."""

import asyncio
import contextlib
import time

from suites.connection import Connection, routes
from suites.listener import NAMED_ADDRESS, listen
from suites.visitors.crawlers import Crawler, Fetch
from suites.visitors.model import Server
from suites.visitors.score import Score, judge
from suites.wire import PAGE, Request, encode_head

FILE_PIECES = 10  # a file arrives bit by bit, as over a thin line


class Arena:
    def __init__(self, server: Server, proxies: list[str]) -> None:
        self.server = server
        self.site = server.site
        self.routes = routes(proxies)
        self.began = time.monotonic()

    async def crawl(self, address: str, crawler: Crawler, seconds: int) -> None:
        port = await listen(NAMED_ADDRESS if self.site.hosts else address, self.handle)
        hosts = [self.fetcher(f"{host}:{port}") for host in self.site.hosts or [address]]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await crawler(self.site, hosts)

    def fetcher(self, host: str) -> Fetch:
        idle: list[Connection] = []

        async def fetch(number: int) -> None:
            connection = idle.pop() if idle else Connection(host, next(self.routes))
            # A proxy that is gone must end the run, or it would score as gentle.
            await connection.open()
            await connection.get(self.site.path(number), {})
            if connection.streams:
                idle.append(connection)

        return fetch

    async def handle(self, request: Request, writer: asyncio.StreamWriter) -> None:
        if request.path == "/robots.txt":
            # A static file, so it shows the round trip.
            await asyncio.sleep(self.site.round_trip)
            writer.write(encode_head("HTTP/1.1 404 Not Found", {"Content-Length": "0"}))
            return
        seconds = self.server.answer(time.monotonic() - self.began, request.path)
        if self.site.file_size:
            await self.send_file(writer, seconds)
            return
        await asyncio.sleep(seconds)
        writer.write(success("text/plain", len(PAGE)))
        writer.write(PAGE)

    async def send_file(self, writer: asyncio.StreamWriter, seconds: float) -> None:
        await asyncio.sleep(self.site.round_trip)
        writer.write(success("application/pdf", self.site.file_size))
        for _ in range(FILE_PIECES):
            await asyncio.sleep((seconds - self.site.round_trip) / FILE_PIECES)
            if writer.is_closing():
                return
            writer.write(bytes(self.site.file_size // FILE_PIECES))


def success(content_type: str, size: int) -> bytes:
    return encode_head("HTTP/1.1 200 OK", {"Content-Type": content_type, "Content-Length": str(size)})


async def run(
    servers: dict[str, Server], learning: int, seconds: int, proxies: list[str], crawler: Crawler
) -> dict[str, Score]:
    async def score(number: int, server: Server) -> Score:
        await Arena(server, proxies).crawl(f"127.0.8.{number}", crawler, seconds)
        return judge(server, learning, seconds)

    scores = await asyncio.gather(*(score(number, server) for number, server in enumerate(servers.values(), start=1)))
    return dict(zip(servers, scores, strict=True))
