"""What a site saw of a crawl."""

from suites.reply import Reply

IN_FLIGHT_GRACE = 0.15  # seconds; a request this soon after a refusal was already on its way
END_GRACE = 0.005  # seconds; a request this near the end of a silence is on time

Ledger = list[tuple[float, Reply]]  # each request's arrival, and its reply


def count_early(ledger: Ledger) -> int:
    """The requests that arrived while the site had asked for silence."""
    early = 0
    quiet: dict[float, float] = {}  # the end of each silence asked for, and its start
    for at, reply in ledger:
        quiet = {end: start for end, start in quiet.items() if at < end - END_GRACE}
        if any(start < at for start in quiet.values()):
            early += 1
        if reply.quiet_until is not None:
            quiet.setdefault(reply.quiet_until, at + reply.latency + reply.lag + IN_FLIGHT_GRACE)
    return early
