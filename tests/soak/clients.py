"""Clients of every manner. Each judges what it is given."""

import asyncio
import itertools
import ssl
import time
from dataclasses import dataclass

from daemon import CLIENT_TIMEOUT
from ledger import PATIENCE
from sites import BROKEN_BODIES, FAULTY, FAULTY_ANSWERS, GOOD_ANSWERS, POOLED, STEADY
from wire import BROKEN, body_of, dribble, head_of, in_chunks, read_body, read_head, reset, send

STAGES = ["after-connecting", "in-tunnel", "in-head", "in-upload", "while-waiting", "in-body"]
MANNERS = [
    *("plain", "dribbles", "pipelines", "speaks-1.0", "stops-reading", "stops-writing"),
    *(f"vanishes-{stage}" for stage in STAGES),
]
UNKNOWN = [f"gone-{number}.invalid" for number in range(8)]


@dataclass
class Request:
    host: str
    path: str
    method: str = "GET"
    outcome: str | None = None

    def may_break(self):
        """Whether its connection may be reset, which can lose even a head that was sent."""
        is_refused_early = self.method == "POST" and self.host not in STEADY
        return is_refused_early or self.host in POOLED or self.path.split("/")[1] in BROKEN_BODIES

    def has_due_outcome(self):
        if self.outcome in (None, "cut short"):
            # Under their short timeout, any faulty site may seem to stall within a body.
            return self.outcome is not None and (self.may_break() or self.host in FAULTY)
        return self.outcome == "page" or self.host not in STEADY


class Clients:
    def __init__(self, daemon, sites, ledger):
        self.daemon, self.sites, self.ledger, self.serials = daemon, sites, ledger, itertools.count()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.tls.load_verify_locations(daemon.state / "ca.pem")

    async def keep_visiting(self, chance, is_over):
        while not is_over.is_set():
            manner = chance.choice(["plain"] * 40 + ["pipelines"] * 3 + MANNERS)
            scheme = {"speaks-1.0": "http", "vanishes-in-tunnel": "https"}.get(manner, chance.choice(["http", "https"]))
            await self.visit(manner, scheme, self.plan(manner, chance), chance)
            await asyncio.sleep(chance.uniform(0, 0.05))

    def plan(self, manner, chance):
        if manner == "stops-reading":
            return [Request(chance.choice(STEADY), f"/huge/{next(self.serials)}")]
        hosts, answers = chance.choices(
            [(STEADY, GOOD_ANSWERS), (FAULTY, FAULTY_ANSWERS), (POOLED, GOOD_ANSWERS), (UNKNOWN, ["sized"])],
            [4, 0 if manner == "pipelines" else 6, 3, 1],
        )[0]
        host, requests = chance.choice(hosts), []
        for _ in range(chance.randint(2, 5) if manner == "pipelines" else 1):
            # A refusal may close the connection on an upload, and the reset would lose the responses before it.
            may_post = manner != "pipelines" or hosts is STEADY
            method = "POST" if manner == "vanishes-in-upload" or may_post and chance.random() < 0.2 else "GET"
            is_shared = method == "GET" and chance.random() < 0.2
            page = f"shared-{chance.randrange(3)}" if is_shared else next(self.serials)
            requests.append(Request(host, f"/{chance.choice(answers)}/{page}", method))
        return requests

    async def visit(self, manner, scheme, requests, chance):
        """One connection, after which each of its requests has an outcome."""
        while not self.daemon.is_open.is_set():
            await self.daemon.is_open.wait()
        life, began, writer = self.daemon.lives_ended, time.monotonic(), None
        try:
            async with asyncio.timeout(PATIENCE) as patience:
                reader, writer = await asyncio.open_connection(*self.daemon.address)
                await self.converse(manner, scheme, requests, chance, reader, writer, life)
        except BROKEN:
            self.ledger.require(not patience.expired(), f"{manner}: {requests} hung")
        finally:
            if writer:
                reset(writer) if chance.random() < 0.5 else writer.transport.abort()
        was_killed = life != self.daemon.lives_ended
        if not was_killed and (manner != "stops-reading" or requests[0].outcome == "cut short"):
            self.ledger.faults[f"client {manner}"] += 1
        for request in requests:
            if was_killed and request.outcome != "page":
                request.outcome = "met a kill"
            elif manner.startswith(("vanishes", "stops")) and request.outcome != "page":
                request.outcome = "given up"
            elif request.outcome is None and request.may_break():
                request.outcome = "cut short"
            elif not request.has_due_outcome():
                # On a machine that stalls, a good client can look like one that has stopped.
                self.ledger.require(time.monotonic() - began > CLIENT_TIMEOUT, f"{manner}, {scheme}: {request}")
                request.outcome = "late"
            self.ledger.outcomes[request.outcome] += 1

    async def converse(self, manner, scheme, requests, chance, reader, writer, life):
        host = requests[0].host
        authority = f"{host}:{self.sites.ports.get((scheme, host), 1)}"
        if manner == "vanishes-after-connecting":
            return
        if scheme == "https":
            await send(writer, head_of(f"CONNECT {authority} HTTP/1.1", {"Host": authority}))
            await read_head(reader)
            if manner == "vanishes-in-tunnel":
                return await send(writer, b"\x16\x03\x01\x02\x00\x01")
            await writer.start_tls(self.tls, server_hostname=host)
        prefix, version = f"http://{authority}" if scheme == "http" else "", "1.0" if manner == "speaks-1.0" else "1.1"
        message = b""
        for request in requests:
            fields = {"Host": authority} | ({"Connection": "close"} if request is requests[-1] else {})
            upload = body_of(request.path) if request.method == "POST" else b""
            if upload and version == "1.1" and chance.random() < 0.5:
                fields["Transfer-Encoding"], upload = "chunked", in_chunks(upload)
            elif request.method == "POST":
                fields["Content-Length"] = len(upload)
            message += head_of(f"{request.method} {prefix}{request.path} HTTP/{version}", fields) + upload
        match manner:
            case "vanishes-in-head":
                return await send(writer, message[:20])
            case "vanishes-in-upload":
                await send(writer, message[:-1])
                return await asyncio.sleep(chance.uniform(0, 0.2))
            case "vanishes-while-waiting":
                await send(writer, message)
                return await asyncio.sleep(chance.uniform(0, 0.2))
            case "vanishes-in-body":
                await send(writer, message)
                return await read_head(reader)
            case "stops-writing":
                await send(writer, message[: chance.randrange(len(message))])
                return await reader.read()
            case "stops-reading":
                await send(writer, message)
                await asyncio.sleep(CLIENT_TIMEOUT + 1.5)
            case "dribbles":
                await dribble(writer, message)
            case _:
                writer.write(message)
        for request in requests:
            await self.receive(request, reader, life)
        self.ledger.require(await reader.read() == b"", f"{requests} got a response too many")

    async def receive(self, request, reader, life):
        (_, status, *_), fields = await read_head(reader)
        request.outcome = "cut short"
        body = await read_body(reader, fields, may_end_by_closing=True)
        if reason := fields.get("politeproxy-reason"):
            request.outcome = f"refused: {reason}"
            return
        is_framed = "content-length" in fields or "transfer-encoding" in fields
        if not is_framed and life != self.daemon.lives_ended:
            # The kernel closes a killed daemon's sockets cleanly, which to HTTP/1.0 is the end of a body.
            return
        request.outcome = "page" if status == "200" else f"site's {status}"
        self.ledger.require(fields.get("x-path") == request.path, f"{request} got the response {status} {fields}")
        expected = body_of(request.path) if status == "200" else b""
        self.ledger.require(body == expected, f"{request} got {len(body)} bytes unlike the {len(expected)} sent")
