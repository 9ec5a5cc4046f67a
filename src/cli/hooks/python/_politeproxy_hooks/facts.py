"""What the variables say of the proxy now. `start()` can change that at any time."""

from __future__ import annotations

import json
import os
import socket
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

MAX_REPORTED = 1000
# The proxy refuses these, as it does link-local addresses. The names stand for such addresses.
METADATA_HOSTS = (
    "100.100.100.200",
    "fd00:ec2::254",
    "fd20:ce::254",
    "instance-data",
    "instance-data.ec2.internal",
    "metadata",
    "metadata.goog",
    "metadata.google.internal",
    "metadata.tencentyun.com",
)

reported: set[tuple[int, str, int]] = set()


class Facts(NamedTuple):
    proxy: str
    bundle: str
    ca_key: str
    max_wait: float
    watch_port: int | None
    # With any credentials.
    url: str


def told() -> Any:
    return json.loads(os.environ.get("_POLITEPROXY_HOOKS") or "{}")


def current() -> Facts | None:
    """None unless the proxy variables name the proxy that the hooks were given for."""
    given = told()
    url = os.environ.get("https_proxy", "")
    if not given or urlsplit(url).netloc.rpartition("@")[2] != given["proxy"]:
        return None
    return Facts(given["proxy"], given["bundle"], given["ca_key"], given["max_wait"], given["watch_port"], url)


def is_link_local(host: str) -> bool:
    """A cloud's SDK gets its credentials from such a host."""
    from ipaddress import ip_address

    try:
        address = ip_address(host.partition("%")[0])
    except ValueError:
        return host.rstrip(".") in METADATA_HOSTS
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_link_local or str(address) in METADATA_HOSTS


def for_url(url: object, *, may_reach_link_local: bool = True) -> Facts | None:
    """The same as `current`, unless NO_PROXY exempts this URL or the proxy would refuse its host."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    try:
        facts, parts = current(), urlsplit(str(url))
    except ValueError:
        # The client has an error of its own for that.
        return None
    if may_reach_link_local and is_link_local(parts.hostname or ""):
        return None
    is_routed = parts.scheme in ("http", "https", "ws", "wss")
    return facts if facts and is_routed and not proxy_bypass_environment(parts.netloc.rpartition("@")[2]) else None


def report_connection(connection: socket.socket, address: Any) -> None:
    """Tells `run`, which judges whether it goes round the proxy. It would miss a brief one by looking."""
    with suppress(OSError, ValueError, TypeError):
        port = told().get("watch_port")
        if not port or connection.type != socket.SOCK_STREAM or not isinstance(address, tuple):
            return
        news = (port, address[0], address[1])
        if news not in reported and len(reported) < MAX_REPORTED:
            reported.add(news)
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as channel:
                channel.sendto(json.dumps([os.getpid(), *address[:2]]).encode(), ("127.0.0.1", port))
