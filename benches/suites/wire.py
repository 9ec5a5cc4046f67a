"""As much HTTP/1.1 as the sites and scrapers need. A library would take CPU from the proxy under test."""

import asyncio
from dataclasses import dataclass
from email.utils import formatdate

from suites.reply import Reply

PAGE = b"<html>" + b"x" * 1000 + b"</html>"


@dataclass
class Request:
    path: str
    headers: dict[str, str]  # names are in lower case


@dataclass
class Response:
    status: int
    keeps_alive: bool


async def read_request(reader: asyncio.StreamReader) -> Request:
    first_line, headers = await read_head(reader)
    return Request(first_line.split()[1], headers)


async def read_response(reader: asyncio.StreamReader) -> Response:
    first_line, headers = await read_head(reader)
    if headers.get("transfer-encoding", "").lower() == "chunked":
        while size := int(await reader.readuntil(b"\r\n"), 16):
            await reader.readexactly(size + 2)
        await reader.readuntil(b"\r\n")
    else:
        await reader.readexactly(int(headers.get("content-length", 0)))
    return Response(int(first_line.split()[1]), keeps_alive=headers.get("connection", "").lower() != "close")


async def read_head(reader: asyncio.StreamReader) -> tuple[str, dict[str, str]]:
    head = await reader.readuntil(b"\r\n\r\n")
    first_line, *lines = head.decode("latin-1").strip().split("\r\n")
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    return first_line, headers


def encode_reply(reply: Reply) -> bytes:
    body = reply.body or (PAGE if reply.status == 200 else b"no")
    headers = {"Date": formatdate(usegmt=True), "Content-Length": str(len(body)), **reply.headers}
    return encode_head(f"HTTP/1.1 {reply.status} Status", headers) + body


def encode_head(first_line: str, headers: dict[str, str]) -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{first_line}\r\n{fields}\r\n".encode()
