"""Crawls with a library and no proxy, then writes the counts back to the jobs' file. `benches/score` starts it."""

import argparse
import json
import os
import socket
import sys
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

from job import Job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer")
    parser.add_argument("seconds", type=float)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    jobs = [Job(**fields) for fields in json.loads(arguments.file.read_text())]

    def finish() -> None:
        arguments.file.write_text(json.dumps([asdict(job) for job in jobs]))
        # A clean stop would wait for requests that are out of time.
        os._exit(0)

    timer = threading.Timer(arguments.seconds, finish)
    timer.daemon = True
    timer.start()
    resolve_localhost()
    crawl(arguments.peer, jobs)
    sys.exit(f"{arguments.peer} stopped before its time was up")


def crawl(peer: str, jobs: list[Job]) -> None:
    # Imports take from the crawl's time, so each library pays only for its own.
    if peer == "urllib3":
        import with_urllib3

        with_urllib3.crawl(jobs)
    elif peer == "crawlee":
        import with_crawlee

        with_crawlee.crawl(jobs)
    else:
        import with_scrapy

        with_scrapy.crawl(jobs, least_delay={"scrapy": 0, "scrapy-delay": 1}[peer])


def resolve_localhost() -> None:
    """Not every system's resolver knows the names under .localhost."""
    look_up = socket.getaddrinfo

    def getaddrinfo(host: Any, *arguments: Any, **options: Any) -> Any:
        return look_up("127.0.0.1" if host.endswith(".localhost") else host, *arguments, **options)

    def gethostbyname(host: str, /) -> str:
        return str(getaddrinfo(host, 0)[0][4][0])

    socket.getaddrinfo = getaddrinfo
    socket.gethostbyname = gethostbyname


if __name__ == "__main__":
    main()
