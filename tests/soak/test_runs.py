"""Runs on one state directory that start, end, are suspended and are killed. The site must see one client."""

import contextlib
import os
import random
import signal
import subprocess
import threading
import time
from bisect import bisect_left
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lab import BINARY, program

SECONDS = float(os.environ.get("SOAK_SECONDS", "45"))
SEED = os.environ.get("SOAK_SEED", "1")
RUNS, RATE = 5, 10
SETTINGS = f"[defaults]\nstart_rate = {RATE}\nmax_rate = {RATE}\nadaptive = false\n"
REFUSAL_GAP, WAIT = 13, 4
# For a request that was on its way, and for a busy machine.
GRACE = 0.5


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        with site.lock:
            now = time.monotonic()
            site.seen.append((now, self.path))
            # A run that is upset before it has read a refusal cannot tell the others of it.
            refuses = site.is_calm and now > site.next_refusal and self.path != "/robots.txt"
            if refuses:
                site.refusals.append(now)
                site.next_refusal = now + REFUSAL_GAP
        self.send_response(429 if refuses else 200)
        if refuses:
            self.send_header("Retry-After", str(WAIT))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Runs:
    def __init__(self, folder, site):
        self.folder, self.site, self.chance = folder, site, random.Random(SEED)
        self.started, self.suspended, self.killed = [], [], []
        (folder / "run.toml").write_text(SETTINGS)

    def start(self, pages):
        urls = f"http://127.0.0.1:{self.site.server_port}/{len(self.started)}/[1-{pages}]"
        command = [BINARY, "run", "--config", "run.toml", "--state-dir", "state", "--"]
        with (self.folder / "runs.log").open("a") as log:
            options = {"cwd": self.folder, "env": {}, "stdout": log, "stderr": log, "start_new_session": True}
            self.started.append(subprocess.Popen([*command, program("curl"), "-sf", "--fail-early", urls], **options))
        return self.started[-1]

    def live(self):
        return [run for run in self.started if run.poll() is None]

    def upset(self):
        # The oldest is most often the hub.
        run = self.chance.choice([self.live()[0], self.chance.choice(self.live())])
        if run in self.suspended:
            self.suspended.remove(run)
            os.killpg(run.pid, signal.SIGCONT)
        elif self.chance.random() < 0.7 and len(self.suspended) < 2:
            self.suspended.append(run)
            os.killpg(run.pid, signal.SIGSTOP)
        else:
            self.killed.append(run)
            os.killpg(run.pid, signal.SIGKILL)

    def keep_upsetting(self):
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            while len(self.live()) < RUNS:
                self.start(self.chance.choice([1, 2, 40]))
            time.sleep(self.chance.uniform(0.5, 3))
            self.site.is_calm = False
            time.sleep(GRACE)
            if self.live():
                self.upset()
            self.site.is_calm = True
        self.site.next_refusal = float("inf")
        for run in self.suspended:
            os.killpg(run.pid, signal.SIGCONT)


def test_runs_are_one_client_whatever_happens_to_them(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        site.lock, site.seen, site.refusals = threading.Lock(), [], []
        site.is_calm, site.next_refusal = True, time.monotonic() + REFUSAL_GAP / 2
        threading.Thread(target=site.serve_forever).start()
        runs = Runs(tmp_path, site)
        try:
            runs.start(1).wait(60)
            runs.keep_upsetting()
            statuses = [run.wait(120) for run in runs.started if run not in runs.killed]
        finally:
            site.shutdown()
            for run in runs.live():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(run.pid, signal.SIGKILL)
                run.wait()
    log = (tmp_path / "runs.log").read_text()
    assert set(statuses) == {0} and "panicked" not in log, log
    times = [at for at, _ in site.seen]
    assert max(bisect_left(times, at + 3) - index for index, at in enumerate(times)) <= RATE * (3 + GRACE)
    assert site.refusals and len(times) > SECONDS
    assert [at - refused for refused in site.refusals for at in times if refused + GRACE < at < refused + WAIT] == []
    assert [path for _, path in site.seen].count("/robots.txt") == 1
