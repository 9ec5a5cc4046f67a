"""What a site answers, and what scoring needs to know of it."""

from dataclasses import dataclass, field

HANG_UP = 0  # the status of a reply that closes the connection and says nothing
REFUSAL_LATENCY = 0.02  # refusals come back faster than pages


@dataclass
class Reply:
    status: int
    latency: float
    headers: dict[str, str] = field(default_factory=dict)
    quiet_until: float | None = None  # the site asked for silence until this moment
    provoked: bool = False  # the client's load caused this refusal
    lag: float = 0.0  # how much later than planned a busy machine sent it
    body: bytes | None = None  # in place of the usual page or refusal


def refuse(status: int, headers: dict[str, str] | None = None, quiet_until: float | None = None) -> Reply:
    return Reply(status, REFUSAL_LATENCY, headers or {}, quiet_until, provoked=True)
