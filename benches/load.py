"""Load from wrk and hey, and what it costs a proxy."""

import math
import re
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lab import Failure, Lab, program, wait_until
from origin import PATH, USER_AGENT, Origin, address
from proxies import Proxy

SCRIPT = Path(__file__).resolve().with_name("load.lua")


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Round:
    load: Load
    cpu_seconds: float
    client_connections: int
    site_connections: int
    site_requests: int

    @property
    def cpu_us(self) -> float:
        return 1e6 * self.cpu_seconds / self.load.requests


class Wrk:
    """Plain requests that go round the first `hosts` hosts."""

    def __init__(
        self, lab: Lab, proxy: Proxy, seconds: int, connections: int, hosts: int = 1, start: int = 0, path: str = PATH
    ) -> None:
        self.lab, self.seconds = lab, seconds
        flags = [f"-c{connections}", f"-d{seconds}s", "-t1", "--timeout=60s", f"-HUser-Agent: {USER_AGENT}"]
        target = [f"-s{SCRIPT}", f"http://127.0.0.1:{proxy.port}", "--", path, str(hosts), str(start)]
        self.process = lab.start("wrk", [program("wrk"), *flags, *target])

    def result(self) -> Load:
        output = self.lab.finish("wrk", self.process, self.seconds + 60)
        found = re.search(r"^result ([1-9]\d*) (\d+) (\d+) (\d+) 0$", output, re.MULTILINE)
        if not found:
            raise Failure(f"requests failed:\n{output}")
        requests, microseconds, p50, p99 = map(int, found.groups())
        return Load(requests, microseconds / 1e6, p50 / 1e3, p99 / 1e3)

    def stop(self) -> Load:
        self.process.send_signal(signal.SIGINT)
        return self.result()


def accepted_connections() -> int:
    """By any process in the private network."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines() if line[:4] == "Tcp:")
    return int(values[names.index("PassiveOpens")])


def measure(origin: Origin, proxy: Proxy, apply_load: Callable[[], Load | None], is_cached: bool = False) -> Round:
    """What happens during `apply_load`. If that returns nothing, requests are counted at the origin."""
    # What an earlier load left in flight must not be counted.
    time.sleep(0.2)
    cpu, site_before, accepted, started = proxy.cpu_seconds(), origin.counts(), accepted_connections(), time.monotonic()
    load = apply_load()
    seconds, accepted = time.monotonic() - started, accepted_connections() - accepted
    cpu, site_after = proxy.cpu_seconds() - cpu, origin.counts()
    connections, requests = site_after[0] - site_before[0], site_after[1] - site_before[1]
    load = load or Load(requests, seconds, math.nan, math.nan)
    if not (requests == 0 if is_cached else 0 < load.requests <= requests):
        raise Failure(f"{proxy.name} answered {load.requests} requests, and the origin saw {requests}")
    if not cpu:
        raise Failure(f"{proxy.name} used too little CPU to measure; make the round longer")
    return Round(load, cpu, accepted - connections, connections, requests)


def wrk_round(lab: Lab, origin: Origin, proxy: Proxy, seconds: int, hosts: int = 1, start: int = 0) -> Round:
    connections = lab.options.connections
    result = measure(origin, proxy, lambda: Wrk(lab, proxy, seconds, connections, hosts, start).result())
    # wrk makes one more, to try the address.
    if result.client_connections > connections + 1:
        raise Failure(f"keep-alive failed: wrk made {result.client_connections} connections to {proxy.name}")
    return result


def connections_settled() -> bool:
    before = accepted_connections()
    time.sleep(0.5)
    return accepted_connections() == before


def hey_round(lab: Lab, origin: Origin, proxy: Proxy, seconds: int) -> Round:
    """HTTPS requests, sampled once the handshakes are over. Without -h2, hey speaks only HTTP/1.1."""
    # With a timeout, hey drops each dial that a reused connection overtakes, and dials again without end.
    flags = f"-t 0 -cpus 1 -z {seconds + 120}s -c {lab.options.connections} -disable-compression -disable-redirects"
    target = ["-x", f"http://127.0.0.1:{proxy.port}", f"https://{address(0)}{PATH}"]
    _, before = origin.counts()
    process = lab.start("hey", [program("hey"), *flags.split(), *target])
    wait_until(lambda: origin.counts()[1] > before + lab.options.connections, f"hey to get through {proxy.name}")
    wait_until(connections_settled, f"hey to keep its connections to {proxy.name}")
    result = measure(origin, proxy, partial(time.sleep, seconds))
    process.send_signal(signal.SIGINT)
    output = lab.finish("hey", process, 60)

    statuses = dict(re.findall(r"\[(\d+)\]\s+(\d+) responses", output))
    if list(statuses) != ["200"] or "Error distribution" in output:
        raise Failure(f"requests failed:\n{output[-2000:]}")
    if int(statuses["200"]) >= 1_000_000:
        raise Failure("hey checks only a million responses; lower --seconds")
    if int(statuses["200"]) != (requests := origin.counts()[1] - before):
        raise Failure(f"{proxy.name} answered {statuses['200']} requests, and the origin saw {requests}")
    if result.client_connections > lab.options.connections // 8:
        raise Failure(f"keep-alive failed: hey made {result.client_connections} more connections to {proxy.name}")
    latency = {share: 1e3 * float(value) for share, value in re.findall(r"(\d+)%+ in ([\d.]+) secs", output)}
    return replace(result, load=replace(result.load, p50_ms=latency["50"], p99_ms=latency.get("99", math.nan)))
