"""An upstream proxy that can die, with all its connections, and come back."""

import asyncio
from urllib.parse import urlsplit

from wire import BROKEN, reset, send


class Exit:
    def __init__(self, host):
        # An address of its own, so that nothing takes the port while it is dead.
        self.host, self.port, self.writers = host, 0, set()

    async def start(self):
        self.server = await asyncio.start_server(self.serve, self.host, self.port)
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = f"http://{self.host}:{self.port}"

    def die(self):
        self.server.close()
        for writer in self.writers:
            reset(writer)

    async def serve(self, reader, writer):
        writers = [writer]
        self.writers.add(writer)
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            method, target, _ = head.decode().split(" ", 2)
            site = urlsplit(f"//{target}" if method == "CONNECT" else target)
            site_reader, site_writer = await asyncio.open_connection(site.hostname, site.port)
            writers.append(site_writer)
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                site_writer.write(head)
            await asyncio.gather(copy(reader, site_writer), copy(site_reader, writer))
        except BROKEN:
            pass
        finally:
            self.writers.remove(writer)
            for each in writers:
                each.close()


async def copy(reader, writer):
    while data := await reader.read(1 << 16):
        await send(writer, data)
    writer.close()
