"""Serves a site on loopback. Each site has an address or names of its own, so that it counts as its own host."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from suites.reply import HANG_UP, Reply
from suites.wire import Request, encode_reply, read_request

NAMED_ADDRESS = "127.0.0.1"  # where names under .localhost lead

Handler = Callable[[Request, asyncio.StreamWriter], Awaitable[None]]


async def listen(address: str, handle: Handler) -> int:
    """Serves until the event loop ends. Returns the port."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ended = (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.suppress(*ended), contextlib.closing(writer):
            while not writer.is_closing():
                await handle(await read_request(reader), writer)

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        # A connection that comes as the loop ends is cancelled before `serve` can catch that.
        if not isinstance(context.get("exception"), asyncio.CancelledError):
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(report)
    server = await asyncio.start_server(serve, address, 0)
    return int(server.sockets[0].getsockname()[1])


def replying(answer: Callable[[Request], Reply]) -> Handler:
    """A site with no robots.txt, which sends each answer when its latency has passed."""

    async def handle(request: Request, writer: asyncio.StreamWriter) -> None:
        reply = Reply(404, 0) if request.path == "/robots.txt" else answer(request)
        due = time.monotonic() + reply.latency
        await asyncio.sleep(reply.latency)
        reply.lag = time.monotonic() - due
        if reply.status == HANG_UP:
            writer.close()
        else:
            writer.write(encode_reply(reply))

    return handle
