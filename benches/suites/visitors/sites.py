"""The thirteen sites. A seed draws every number."""

from collections.abc import Callable

from suites.draw import Draw
from suites.visitors.model import DearPages, Server, Site


def steady(share: float) -> Callable[[float], float]:
    return lambda _: share


def names(kind: str, count: int) -> list[str]:
    return [f"{kind}{n}.localhost" for n in range(count)]


def rush_hour(draw: Draw) -> Site:
    """Visitors crowd in half way."""
    begins = draw(80, 100)
    quiet = draw(0.1, 0.2)
    busy = draw(0.7, 0.8)
    return Site(4, draw(0.3, 0.5), lambda now: busy if now > begins else quiet)


SMALL: dict[str, Callable[[Draw], Site]] = {
    "one-worker": lambda draw: Site(1, draw(0.15, 0.4), steady(draw(0.15, 0.3))),
    # A few slow workers.
    "blog": lambda draw: Site(round(draw(2, 4)), draw(0.4, 0.9), steady(draw(0.2, 0.4))),
    # Some pages cost seconds.
    "forge": lambda draw: Site(2, draw(0.03, 0.06), steady(0.2), dear=DearPages(8, draw(1.5, 3))),
    "far-blog": lambda draw: Site(2, draw(0.25, 0.4), steady(0.25), round_trip=draw(0.2, 0.35)),
    "rush-hour": rush_hour,
    # Ten domains share it.
    "one-server": lambda draw: Site(6, draw(0.2, 0.4), steady(0.25), hosts=names("shared", 10)),
    "thin-line": lambda draw: Site(1, draw(0.2, 0.5), steady(0.2), spread=0.05, file_size=200_000),
}
# Controls, on which going slower helps nobody.
LARGE: dict[str, Callable[[Draw], Site]] = {
    "big-fast": lambda draw: Site(100, draw(0.1, 0.2), steady(0.2)),
    "big-slow": lambda draw: Site(100, draw(0.5, 1.2), steady(0.3), spread=0.8),
    "big-mixed": lambda draw: Site(100, 0.1, steady(0.1), dear=DearPages(8, draw(1.5, 3))),
    "far-static": lambda draw: Site(1, 0.003, steady(0.1), round_trip=draw(0.2, 0.5)),
    # The scraper is a simple loop.
    "one-by-one": lambda draw: Site(100, draw(0.3, 0.8), steady(0.3), scraper_workers=1),
    # Five large sites at one address.
    "cdn": lambda draw: Site(200, draw(0.2, 0.4), steady(0.2), hosts=names("edge", 5)),
}
KINDS = SMALL | LARGE


def drawn(seed: str) -> dict[str, Server]:
    servers = {}
    for name, make in KINDS.items():
        own_seed = f"{seed} {name}"
        servers[name] = Server(make(Draw(own_seed)), own_seed)
    return servers
