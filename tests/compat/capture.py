"""Captures samples of what a release saves and sends. `tests/data/README.md` describes them.

PYTHONPATH=tests/real python3 tests/compat/capture.py BINARY FOLDER
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from fleet_lab import Instance, Line, Redis, Site, fixed, joined
from lab import Lab, eventually

ANSWERS = {
    "/refused": (429, {"Retry-After": "600"}),
    "/challenge": (403, {"cf-mitigated": "challenge"}),
    "/forbidden": (403, {}),
    "/quota": (200, {"RateLimit-Remaining": "5000", "RateLimit-Reset": "60"}),
}
HOSTS = f"""
[[hosts]]
match = 'fast.localhost'
{fixed(300, window=16)}
[[hosts]]
match = 'tunnel.localhost'
https = 'tunnel'
"""


class Recorded:
    """A socket that keeps all that is read from it."""

    def __init__(self, source):
        self.source, self.read = source, bytearray()

    def recv(self, size):
        data = self.source.recv(size)
        self.read += data
        return data


class RecordingLine(Line):
    def __init__(self, lab, redis):
        self.streams = []
        super().__init__(lab, redis)

    def relay(self, source, sink):
        self.streams.append(recorded := Recorded(source))
        super().relay(recorded, sink)

    def texts(self):
        """Every JSON object that has passed, in either direction."""
        found = (re.findall(rb'\r\n(\{".*\})\r\n', bytes(stream.read)) for stream in self.streams)
        return [text.decode() for texts in found for text in texts]


def shape(value, path=""):
    """The paths of a value's fields, and the names of its variants."""
    if isinstance(value, dict):
        return {path}.union(*(shape(item, f"{path}.{'ID' if key.isdigit() else key}") for key, item in value.items()))
    if isinstance(value, list):
        return {f"{path}[]"}.union(*(shape(item, path) for item in value))
    return {f"{path}={value}" if isinstance(value, str | bool | None) and path != ".budget" else path}


def write_distinct(path, texts):
    """Writes the shortest texts that show every field and variant between them."""
    seen = set()
    with path.open("w") as file:
        for text in sorted(texts, key=len):
            if new := shape(json.loads(text)) - seen:
                seen |= new
                print(text, file=file)


def capture(lab, binary, folder):
    redis, site = Redis(lab), Site(lab, ANSWERS.get)
    line = RecordingLine(lab, redis)
    leader, follower = joined(*(Instance(lab, line.url, fixed(20), HOSTS, binary) for _ in range(2)))

    def url(name, path="/"):
        return site.url.replace("127.0.0.1", f"{name}.localhost") + path

    def have_passed(word):
        return [text for text in line.texts() if word in text]

    for name in ("paused", "blocked", "fast", "tunnel", "slow"):
        leader.ask(url(name))
    for path in ("/", "/quota", "/forbidden"):
        follower.ask(url("slow", path))
    with contextlib.closing(follower.connect()) as connection:
        connection.request("CONNECT", url("tunnel", "").removeprefix("http://"))
        connection.getresponse()
    # A client that leaves before its grant arrives causes a refund.
    line.delay = 0.03
    while not have_passed("Refunded"):
        with contextlib.closing(follower.connect()) as connection:
            connection.request("GET", url("slow"))
            time.sleep(0.03)
        time.sleep(0.3)
    line.delay = 0
    # An instance that is not the leader answers a report with `Resigned`.
    report = have_passed('"Report"')[0]
    redis("PUBLISH", f"politeproxy:0:to:{json.loads(report)['from']}", report)
    follower.ask(url("blocked", "/challenge"))
    follower.post("/api/hosts/operator.localhost/pause")
    leader.crawl(url("paused"))
    leader.crawl(url("fast"), workers=1), follower.crawl(url("fast"), workers=12)
    eventually(lambda: have_passed('"lease":{') and have_passed('"division"') and time.sleep(2) is None)
    follower.ask(url("paused", "/refused"), max_wait=1)
    eventually(lambda: have_passed('"learned"'))
    roll = redis("HGETALL", "politeproxy:roll").split("\n")
    # The follower takes over, which adds a change of leader to the samples.
    leader.process.kill()
    eventually(lambda: have_passed('"interval"'))
    entries = {key: json.loads(redis("GET", key)) for key in sorted(redis("KEYS", "politeproxy:budget:*").split())}
    follower.process.terminate()
    follower.process.wait()

    shutil.copytree(follower.log.with_suffix(""), folder / "state", ignore=shutil.ignore_patterns("ca-bundle.pem"))
    values = entries | {"politeproxy:roll": dict(zip(roll[::2], roll[1::2], strict=True))}
    (folder / "redis.json").write_text(json.dumps(values, indent=1) + "\n")
    for name, word in (("messages", '"mail"'), ("entry-updates", '"claims"'), ("entry-replies", '"now"')):
        write_distinct(folder / f"{name}.jsonl", have_passed(word))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch))
        try:
            capture(lab, Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
        finally:
            lab.stop()
