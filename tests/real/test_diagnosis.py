"""`run` on a terminal, observing a real limiter, and the causes of pauses in a fleet."""

import json
import os
import pty
import re
import select
import subprocess
import sys

from fleet_lab import Redis, Site, fleet_of
from lab import BINARY, Nginx, eventually, program

# As Scrapy does, it waits for its requests after the first Ctrl-C.
PATIENT_SCRAPER = """
import signal, sys, urllib.request
signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.SIG_DFL))
for page in range(10):
    urllib.request.urlopen(f"{sys.argv[1]}/{page}")
"""
HASTY_SCRAPER = """
import sys, time, requests
session, end = requests.Session(), time.monotonic() + 8
while time.monotonic() < end:
    session.get(f"{sys.argv[1]}/{time.monotonic()}")
    time.sleep(0.01)
"""


def run(lab, *words):
    return [BINARY, "run", "--config", "/dev/null", "--state-dir", str(lab.folder / "state"), *map(str, words)]


def test_on_a_terminal_a_run_shows_progress_and_names_a_pause_also_after_ctrl_c(lab):
    site = Site(lab, {"/2": (429, {"Retry-After": 1800})}.get)
    terminal, theirs = pty.openpty()
    command = [program("setsid"), "--ctty", "--wait", *run(lab, "--", sys.executable, "-c", PATIENT_SCRAPER, site.url)]
    lab.processes.append(subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env={}))
    for end in (terminal, theirs):
        lab.cleanup.callback(os.close, end)

    def read_until(pattern):
        text = ""
        while not re.search(pattern, text):
            assert select.select([terminal], [], [], 30)[0], text
            text += os.read(terminal, 4096).decode()
        return text

    pause = r"127.0.0.1 is paused until \d\d:\d\d:\d\d, (29|30) min from now"
    assert re.search(pause, read_until(r"2 pages, \S+, 0 lost, 1 waiting; 127.0.0.1 is held by retry-after until"))
    os.write(terminal, b"\x03")
    assert re.search(pause, read_until("still holds 1 request"))
    os.write(terminal, b"\x03")
    summary = read_until(f"(?s)HELD BY.*{pause}")
    assert lab.processes[-1].wait(30) == 130 and "raise its timeout" not in summary


def test_observing_passes_every_refusal_on_and_finds_the_limit_of_nginx(lab):
    site = Nginx(lab, 8, burst=20)
    command = run(lab, "--observe", "--", sys.executable, "-c", HASTY_SCRAPER, site.url("http"))
    summary = subprocess.run(command, env={}, capture_output=True, text=True, timeout=120, check=True).stderr
    requests, refused, limit = re.search(r"OBSERVED.*\nlocalhost +(\d+) +(\d+) .*about ([\d.]+)/s", summary).groups()
    statuses = [status for _, status, path in site.requests() if path != "/robots.txt"]
    assert (int(requests), int(refused)) == (len(statuses), statuses.count("429"))
    assert 6 < float(limit) < 10, summary


def test_in_a_fleet_the_instance_that_was_refused_names_the_cause_of_the_leaders_pause(lab):
    site = Site(lab, {"/refused": (429, {})}.get)
    leader, follower = fleet_of(lab, Redis(lab), 2, "start_rate = 10\nmax_attempts = 1")
    assert [leader.ask(f"{site.url}/page")[0], follower.ask(f"{site.url}/refused")[0]] == [200, 429]
    causes = eventually(lambda: json.loads(follower.get("/api/requests"))[0]["attempts"][0]["effects"])
    assert {effect["kind"] for effect in causes} <= {"pause", "cut"}
    assert json.loads(leader.get("/api/requests?only=effects")) == []
