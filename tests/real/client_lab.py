"""A scraper under `politeproxy run`, and a rate-limited nginx for it to crawl."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

from lab import BINARY, ROOT, Nginx, Politeproxy, free_port

QUICK = ("--set", "start_rate=100", "--max-rate", "100")


def start(lab, command, *flags, **variables):
    """It has none of this process's proxy or CA variables, and finds no daemon unless the flags name one."""
    folder = lab.folder / "scraper"
    if not folder.exists():
        folder.mkdir()
        (folder / "examples").symlink_to(ROOT / "examples")
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(folder),
        "NODE_PATH": "/usr/share/nodejs",
        "SE_OFFLINE": "true",
        "POLITEPROXY_ADMIN": f"127.0.0.1:{free_port()}",
    }
    command = [BINARY, "run", *flags, "--state-dir", folder / "state", "--", *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, env=environment | variables, cwd=folder, start_new_session=True, **pipes)
    lab.processes.append(process)
    return process


def run(lab, command, *flags, **variables):
    with start(lab, command, *flags, **variables) as process:
        try:
            stdout, stderr = process.communicate(timeout=180)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def printed(result):
    assert result.returncode == 0, result.stderr
    return sorted(result.stdout.splitlines())


def all_200(urls):
    return sorted(f"200 {url}" for url in urls)


class Bench:
    """A site, and a daemon that starts far above the site's limit and can reach no other host."""

    def __init__(self, lab, rate=3, burst=1, files=None):
        self.lab, self.site = lab, Nginx(lab, rate, burst, files)
        settings = f"""
            [defaults]
            start_rate = 100
            max_rate = 100
            pool = "nowhere"
            [[hosts]]
            match = "localhost"
            pool = "direct"
            [[pools]]
            name = "nowhere"
            proxies = ["http://127.0.0.1:{free_port()}"]
            [tls]
            extra_roots = ["{self.site.certificate}"]
        """
        self.config = lab.write("private.toml", settings)
        self.proxy = Politeproxy(lab, settings)

    def urls(self, count):
        return [f"{self.site.url('https')}/page-{number}" for number in range(count)]

    def run(self, command, *flags, **variables):
        return run(self.lab, command, *(flags or ("--admin", self.proxy.admin)), **variables)

    def site_statuses(self):
        return Counter(status for _, status, _ in self.site.requests())

    def post(self, action):
        request = urllib.request.Request(f"http://{self.proxy.admin}/api/hosts/localhost/{action}", method="POST")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    def site_row(self):
        [row] = [row for row in json.loads(self.proxy.get("/api/hosts")) if row["host"] == "localhost"]
        return row
