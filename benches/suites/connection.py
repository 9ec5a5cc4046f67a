"""A scraper's keep-alive connection to a site, through a proxy or straight."""

import asyncio
import itertools
from collections.abc import Iterator
from urllib.parse import urlsplit

from suites.listener import NAMED_ADDRESS
from suites.reply import HANG_UP
from suites.wire import encode_head, read_response

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Connection:
    def __init__(self, host: str, proxy: str | None) -> None:
        self.host = host  # with its port
        self.proxy = proxy
        self.streams: Streams | None = None

    async def open(self) -> Streams:
        if self.streams is None:
            peer = urlsplit(self.proxy or f"http://{self.host}")
            name = peer.hostname or ""
            # Not every system's resolver knows these names.
            address = NAMED_ADDRESS if name.endswith(".localhost") else name
            self.streams = await asyncio.open_connection(address, peer.port)
        return self.streams

    async def get(self, path: str, headers: dict[str, str]) -> int:
        """Returns the status, or HANG_UP if the connection broke."""
        target = f"http://{self.host}{path}" if self.proxy else path
        fields = {"Host": self.host, "User-Agent": "gauntlet/1", **headers}
        try:
            reader, writer = await self.open()
            writer.write(encode_head(f"GET {target} HTTP/1.1", fields))
            response = await read_response(reader)
        except (OSError, asyncio.IncompleteReadError):
            self.close()
            return HANG_UP
        if not response.keeps_alive:
            self.close()
        return response.status

    def close(self) -> None:
        if self.streams is not None:
            self.streams[1].close()
            self.streams = None


def routes(proxies: list[str]) -> Iterator[str | None]:
    """The proxy for each new connection: each in turn, or none."""
    return itertools.cycle(proxies) if proxies else itertools.repeat(None)
