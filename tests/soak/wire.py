"""Just enough HTTP/1, read strictly, and bodies that show whose they are."""

import asyncio
import random
import socket
import struct

SIZES = [0, 1, 700, 700, 5_000, 20_000, 70_000, 300_000]
# More than the kernel buffers between a site and a client that does not read.
HUGE = 12 << 20
BROKEN = (OSError, asyncio.IncompleteReadError)


def body_of(path):
    """The one body that a path's page, or an upload to it, may have."""
    chance = random.Random(path)
    if "/huge/" in path:
        return chance.randbytes(HUGE // 96) * 96
    # Bytes that arrive apart from a body cannot be told from the next response, so these must fit in one packet.
    return chance.randbytes(700 if "/overrun/" in path else chance.choice(SIZES))


def head_of(first_line, fields):
    return "\r\n".join([first_line, *(f"{name}: {value}" for name, value in fields.items()), "", ""]).encode()


def pieces_of(data, count):
    size = len(data) // count + 1
    return [data[start : start + size] for start in range(0, len(data), size)]


def in_chunks(body):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces_of(body, 3), b""])


async def read_head(reader):
    """The words of the first line, and the fields by their names in lower case."""
    first_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    fields = (line.split(":", 1) for line in lines)
    return first_line.split(" "), {name.lower(): value.strip() for name, value in fields}


async def read_body(reader, fields, may_end_by_closing):
    if fields.get("transfer-encoding") == "chunked":
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(await reader.readexactly(int(await reader.readuntil(b"\r\n"), 16)))
            assert await reader.readexactly(2) == b"\r\n", "a chunk is longer than it says"
        return b"".join(chunks)
    if "content-length" in fields:
        return await reader.readexactly(int(fields["content-length"]))
    return await reader.read() if may_end_by_closing else b""


async def send(writer, data):
    writer.write(data)
    await writer.drain()


async def dribble(writer, data):
    for piece in pieces_of(data, 12):
        await send(writer, piece)
        await asyncio.sleep(0.03)


def reset(writer):
    if not writer.is_closing() and (connection := writer.get_extra_info("socket")) and connection.fileno() >= 0:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()
