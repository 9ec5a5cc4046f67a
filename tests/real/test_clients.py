"""Runs the commands of docs/clients.md, as they are printed there, against a rate-limited nginx."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from lab import BINARY, ROOT, Nginx, Politeproxy, eventually

PAGE = (ROOT / "docs/clients.md").read_text()
SECTIONS = {section.split()[0]: section for section in PAGE.split("\n## ")[1:]}
CLIENTS = ["curl", "wget", "requests", "urllib", "httpx", "aiohttp", "Scrapy", "Node", "Java"]
SAVE_FILES = ["curl", "wget"]
NO_REQUEST = "no request"
PAGES = 10
SUBRESOURCES = 80


def recipe(client):
    """What follows `politeproxy run --` on the page, less the URLs."""
    [command] = re.findall(r"^politeproxy run -- (.*) URL\.\.\.$", SECTIONS[client], re.MULTILINE)
    return shlex.split(command)


class Bench:
    """A site, and a daemon that starts far above the site's limit and can reach no other host."""

    def __init__(self, lab, closed_port, rate=3, burst=1, files=None):
        self.folder = lab.folder / "scraper"
        self.folder.mkdir()
        (self.folder / "examples").symlink_to(ROOT / "examples")
        self.site = Nginx(lab, rate, burst, files)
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
            proxies = ["http://127.0.0.1:{closed_port}"]
            [tls]
            extra_roots = ["{self.site.certificate}"]
        """
        self.config = lab.write("private.toml", settings)
        self.proxy = Politeproxy(lab, settings)

    def urls(self, count=PAGES):
        return [f"{self.site.url('https')}/page-{number}" for number in range(count)]

    def run(self, command, *flags):
        """Runs it under `politeproxy run`, with none of this process's proxy or CA variables."""
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "NODE_PATH": "/usr/share/nodejs",
        }
        flags = flags or ("--admin", self.proxy.admin)
        command = [BINARY, "run", *flags, "--state-dir", self.folder / "state", "--", *command]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, cwd=self.folder, start_new_session=True, **pipes) as process:
            try:
                stdout, stderr = process.communicate(timeout=180)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def site_statuses(self):
        return Counter(status for _, status, _ in self.site.requests())


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can take it, but not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def bench(lab, closed_port):
    return Bench(lab, closed_port)


def all_200(urls):
    return sorted(f"200 {url}" for url in urls)


def printed(result):
    assert result.returncode == 0, result.stderr
    return sorted(result.stdout.splitlines())


def test_the_page_shows_each_example_as_it_is():
    shown = {}
    for client in [*CLIENTS, "Playwright"]:
        if client not in SAVE_FILES:
            [code] = re.findall(r"^```(?:python|js|java)\n(.*?)^```$", SECTIONS[client], re.MULTILINE | re.DOTALL)
            shown[ROOT / recipe(client)[-1]] = code
    files = [path for suffix in ("py", "cjs", "java") for path in ROOT.glob(f"examples/[Ww]ith*.{suffix}")]
    assert shown == {path: path.read_text() for path in files}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_recipe_gets_only_200s_through_the_proxy(bench, client):
    urls = bench.urls()
    result = bench.run([*recipe(client), *urls])

    if client in SAVE_FILES:
        assert printed(result) == []
        saved = {path.name: path.read_text() for path in bench.folder.glob("page-*")}
        assert saved == {f"page-{number}": f"/page-{number}" for number in range(PAGES)}
    else:
        assert printed(result) == all_200(urls), result.stderr
    assert bench.proxy.metric("client_responses_total", "code") == {"200": PAGES}
    assert bench.site_statuses()["429"], "the site's limit was never met"
    assert NO_REQUEST not in result.stderr.lower()


def test_a_recipe_works_with_a_private_daemon(bench):
    urls = bench.urls()
    result = bench.run([*recipe("Java"), *urls], "--config", bench.config)

    assert printed(result) == all_200(urls), result.stderr
    assert re.search(rf"^\s*localhost\s+{PAGES}\s", result.stderr, re.MULTILINE), result.stderr
    assert bench.proxy.metric("client_responses_total", "code") == {}


@pytest.mark.parametrize("client", ["Node", "Playwright"])
def test_a_recipe_that_sets_the_proxy_itself_passes_on_credentials(bench, client):
    bench.config.write_text(bench.config.read_text() + "[access]\nusers = { crawler = 's@c ret' }")
    urls = ["https://politeproxy.invalid/"]
    assert printed(bench.run([*recipe(client), *urls], "--config", bench.config)) == all_200(urls)


IMPATIENT = {
    "requests": "import requests; s = requests.Session(); get = lambda url: s.get(url, timeout=2.5).text",
    "urllib3": "import os, urllib3; p = urllib3.ProxyManager(os.environ['https_proxy'], timeout=2.5, retries=False); "
    "get = lambda url: p.request('GET', url).data.decode()",
    "urllib": "from urllib.request import urlopen; get = lambda url: urlopen(url, timeout=2.5).read().decode()",
    "httpx": "import httpx; c = httpx.Client(timeout=2.5); get = lambda url: c.get(url).text",
    "httpx-h2": "import httpx; c = httpx.Client(timeout=2.5, http2=True); get = lambda url: c.get(url).text",
    "aiohttp": "import aiohttp, asyncio\n"
    "async def start(): return aiohttp.ClientSession(trust_env=True, timeout=aiohttp.ClientTimeout(sock_read=2.5))\n"
    "async def text(url): return await (await s.get(url)).text()\n"
    "run = asyncio.new_event_loop().run_until_complete; s = run(start()); get = lambda url: run(text(url))",
}


def test_pythons_clients_outlast_a_pause_and_get_each_page_on_the_same_connection(lab, closed_port):
    bench = Bench(lab, closed_port, rate=1000, burst=1000)
    assert bench.run(["true"]).returncode == 0

    def fetch(client):
        paths = [f"/{client}-{number}" for number in range(3)]
        code = f"{IMPATIENT[client]}\nimport sys\nfor url in sys.argv[1:]: print(get(url))"
        return printed(bench.run(["python", "-c", code, *(bench.site.url("https") + path for path in paths)])) == paths

    def post(action):
        request = urllib.request.Request(f"http://{bench.proxy.admin}/api/hosts/localhost/{action}", method="POST")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    post("pause")
    with ThreadPoolExecutor(len(IMPATIENT)) as threads:
        results = threads.map(fetch, IMPATIENT)
        try:
            # The fetch of robots.txt waits too.
            eventually(lambda: sum(bench.proxy.metric("host_queued", "host").values()) == len(IMPATIENT) + 1)
            time.sleep(4)
        finally:
            post("resume")
        assert list(results) == [True] * len(IMPATIENT)


def test_aiohttp_without_trust_env_bypasses_the_proxy_and_is_warned(bench):
    code = (ROOT / recipe("aiohttp")[-1]).read_text().replace("trust_env=True, ", "")
    result = bench.run(["python", "-c", code, *bench.urls(40)])

    assert any(line.startswith("429 ") for line in printed(result))
    assert bench.proxy.metric("client_responses_total", "code") == {}
    assert NO_REQUEST in result.stderr.lower()


def test_the_browser_loads_a_page_with_80_subresources(lab, closed_port):
    kinds = [
        ("gif", '<img src="{}">'),
        ("jpg", '<img src="{}">'),
        ("js", '<script src="{}"></script>'),
        ("css", '<link rel="stylesheet" href="{}">'),
    ]
    tags = {f"{number}.{suffix}": tag for number in range(SUBRESOURCES // 4) for suffix, tag in kinds}
    html = '<link rel="icon" href="data:,">' + "".join(tag.format(name) for name, tag in tags.items())
    files = {"index.html": html} | dict.fromkeys(tags, "/**/")
    bench = Bench(lab, closed_port, rate=8, burst=1, files=files)
    urls = [f"{bench.site.url('https')}/{name}" for name in files]

    result = bench.run([*recipe("Playwright"), urls[0]])

    assert printed(result) == all_200(urls), result.stderr
    assert bench.proxy.metric("client_responses_total", "code") == {"200": 1 + SUBRESOURCES}
    assert bench.site_statuses()["429"], "the site's limit was never met"
    assert set(re.findall(r'host="([^"]*)"', bench.proxy.get("/metrics"))) == {"localhost"}


@pytest.mark.parametrize(
    ("client", "complaint"), [("Playwright", "ERR_CERT_AUTHORITY_INVALID"), ("Scrapy", "certificate verify failed")]
)
def test_a_recipe_that_sets_up_tls_itself_checks_certificates(bench, client, complaint):
    result = bench.run(["env", f"SSL_CERT_FILE={bench.site.certificate}", *recipe(client), *bench.urls(1)])

    assert complaint in result.stderr
    assert result.stdout == ""
    assert bench.site.requests() == []
