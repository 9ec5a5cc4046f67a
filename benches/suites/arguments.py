"""The command line of `benches/score`."""

import argparse
from collections.abc import Iterable
from urllib.parse import urlsplit

from lab import count

from suites import gauntlet, visitors, wild
from suites.gauntlet.sites import standard
from suites.visitors import crawlers, sites
from suites.wild import crawls

LIBRARIES = ["urllib3", "scrapy", "scrapy-delay"]


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    suites = parser.add_subparsers(dest="suite", required=True)

    suite = suites.add_parser("gauntlet", help=gauntlet.__doc__)
    add_common(suite, standard(seconds=1), [*LIBRARIES, "crawlee"])

    suite = suites.add_parser("wild", help=wild.__doc__)
    add_common(suite, crawls.KINDS, LIBRARIES)
    add_seed(suite)

    suite = suites.add_parser("visitors", help=visitors.__doc__)
    add_common(suite, sites.KINDS, crawlers.PEERS)
    add_seed(suite)
    suite.add_argument("--learning", type=count, default=60, help="the first seconds, scored apart (%(default)s)")

    arguments = parser.parse_args()
    if arguments.suite == "visitors" and arguments.seconds <= arguments.learning:
        parser.error(f"--seconds must be more than --learning, which is {arguments.learning}")
    return arguments


def add_common(suite: argparse.ArgumentParser, names: Iterable[str], peers: Iterable[str]) -> None:
    suite.add_argument("--seconds", type=count, default=180, help="the length of the crawl (%(default)s)")
    suite.add_argument("--only", nargs="+", choices=list(names), metavar="NAME", help="any of %(choices)s (all)")
    client = suite.add_mutually_exclusive_group()
    client.add_argument("--fleet", type=count, metavar="N", help="start N instances that share a Redis")
    client.add_argument(
        "--proxy", type=proxy_url, action="append", metavar="URL", help="score a running proxy; repeat it for a fleet"
    )
    client.add_argument("--peer", choices=list(peers), help="score this in place of the proxy")


def add_seed(suite: argparse.ArgumentParser) -> None:
    suite.add_argument("--seed", default="1", help="draws the sites' numbers (%(default)s)")


def proxy_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme != "http" or not url.hostname or not url.port:
        raise argparse.ArgumentTypeError(f"{text} is not of the form http://HOST:PORT")
    return text
