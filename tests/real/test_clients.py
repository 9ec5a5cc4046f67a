"""Runs each command in the table of docs/clients.md, as it is printed there, against a rate-limited nginx."""

import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from client_lab import Bench, all_200, printed
from island import on_an_island
from lab import ROOT, eventually

TABLE = re.findall(r"^\| ([^|`]+) \| `([^`]+)` \|", (ROOT / "docs/clients.md").read_text(), re.MULTILINE)
COMMANDS = {client: shlex.split(command) for client, command in TABLE}
BROWSERS = ["Playwright on Chromium", "Selenium on Chromium"]
PAGES = 6
SUBRESOURCES = 80


def test_the_readme_claims_the_clients_of_the_table_and_each_example_is_plain():
    claim = re.search(r"\(docs/clients.md\) with (.*?)\. `run`", " ".join((ROOT / "README.md").read_text().split()))
    assert re.split(", | and ", claim[1]) == list(COMMANDS)
    examples = [path for path in (ROOT / "examples").iterdir() if path.is_file()]
    assert {ROOT / command[-1] for command in COMMANDS.values() if "examples/" in command[-1]} == set(examples)
    assert not any(re.search("(?i)proxy|cert|ssl", path.read_text()) for path in examples)


def fetch_held(bench, command, seconds):
    """The scraper's first request is held for this long."""
    bench.post("pause")
    with ThreadPoolExecutor() as threads:
        result = threads.submit(bench.run, command)
        try:
            eventually(lambda: result.done() or bench.site_row()["queued"], 120)
            time.sleep(seconds)
        finally:
            bench.post("resume")
        return result.result()


@pytest.mark.parametrize("client", COMMANDS)
@on_an_island
def test_a_client_gets_every_page_through_a_pause_and_a_limit(lab, client):
    names = [f"page-{number}.{'mp4' if client == 'yt-dlp' else 'html'}" for number in range(PAGES)]
    page = '<link rel="icon" href="data:,">'
    bench = Bench(lab, rate=2, files=dict.fromkeys(names, page))
    urls = [f"{bench.site.url('http' if name == names[1] else 'https')}/{name}" for name in names]

    result = fetch_held(bench, [*COMMANDS[client], *urls], 6)

    if "examples/" in COMMANDS[client][-1]:
        assert printed(result) == all_200(urls), result.stderr
    else:
        assert printed(result) == []
        assert [path.read_text() for path in lab.folder.glob("scraper/page-*")] == [page] * PAGES
    row = re.search(r"^localhost +(\d+) +0 +\d+ +\d+ +0 ", result.stderr, re.MULTILINE)
    assert row and int(row[1]) >= PAGES, result.stderr
    assert not re.search("goes round|went round|rejected|no request came", result.stderr), result.stderr


@pytest.mark.parametrize(
    "client", ["Java", "urllib3", "httpx", "aiohttp", "Node's fetch", "axios", "got", "PHP's streams"]
)
def test_a_client_works_with_a_private_daemon_and_passes_on_its_login(lab, client):
    bench = Bench(lab)
    if client != "Java":
        bench.config.write_text(bench.config.read_text() + "[access]\nusers = { crawler = 's@c ret' }")
    urls = [*bench.urls(2), "http://politeproxy.invalid/", "https://politeproxy.invalid/"]
    result = bench.run([*COMMANDS[client], *urls], "--config", bench.config)
    assert printed(result) == all_200(urls), result.stderr
    assert bench.proxy.metric("client_responses_total", "code") == {}


# Scrapy checks none by default, and trafilatura tries again without.
@pytest.mark.parametrize("client", [client for client in COMMANDS if client not in ("Scrapy", "trafilatura")])
@on_an_island
def test_a_client_still_checks_the_certificate_of_a_site_that_is_tunnelled(lab, client):
    bench = Bench(lab)
    result = bench.run([*COMMANDS[client], *bench.urls(1)], "--set", "https=tunnel")
    assert "200 " not in result.stdout and bench.site.requests() == []
    assert "counts are of tunnels" in result.stderr, result.stderr


FIELDS = "{'User-Agent': 'Mozilla/5.0', 'Accept': 'text/html', 'Accept-Language': 'en'}"
IMPATIENT = {
    "requests": "import requests; s = requests.Session(); get = lambda url: s.get(url, headers=H, timeout=2.5).text",
    "urllib3": "import os, urllib3; p = urllib3.ProxyManager(os.environ['https_proxy'], timeout=2.5, retries=False); "
    "get = lambda url: p.request('GET', url, headers=H).data.decode()",
    "urllib": "from urllib.request import *; "
    "get = lambda url: urlopen(Request(url, headers=H), timeout=2.5).read().decode()",
    "httpx": "import httpx; c = httpx.Client(timeout=2.5, headers=H); get = lambda url: c.get(url).text",
    "httpx-h2": "import httpx; c = httpx.Client(timeout=2.5, headers=H, http2=True); get = lambda url: c.get(url).text",
    "aiohttp": "import aiohttp, asyncio\n"
    "async def start(): return aiohttp.ClientSession(trust_env=True, timeout=aiohttp.ClientTimeout(sock_read=2.5))\n"
    "async def text(url): return await (await s.get(url, headers=H)).text()\n"
    "run = asyncio.new_event_loop().run_until_complete; s = run(start()); get = lambda url: run(text(url))",
}


@pytest.mark.parametrize("has_hooks", [False, True])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_pythons_clients_outlast_a_pause_with_a_browsers_fields(lab, scheme, has_hooks):
    # With these too, only a hook can tell some of them from PHP.
    more = "{'Accept-Encoding': 'gzip, deflate', 'Connection': 'keep-alive'}" if has_hooks else "{}"
    bench = Bench(lab, rate=1000, burst=1000)
    assert bench.run(["true"]).returncode == 0

    def fetch(client):
        paths = [f"/{client}-{number}" for number in range(3)]
        fields = f"{FIELDS} | {'{}' if client == 'aiohttp' else more}"
        code = f"H = {fields}\n{IMPATIENT[client]}\nimport sys\nfor url in sys.argv[1:]: print(get(url))"
        command = ["python", "-c", code, *(bench.site.url(scheme) + path for path in paths)]
        return printed(bench.run(command, POLITEPROXY_HOOKS=str(has_hooks).lower())) == paths

    bench.post("pause")
    with ThreadPoolExecutor(len(IMPATIENT)) as threads:
        results = threads.map(fetch, IMPATIENT)
        try:
            # The fetch of robots.txt waits too.
            eventually(lambda: sum(bench.proxy.metric("host_queued", "host").values()) == len(IMPATIENT) + 1)
            time.sleep(4)
        finally:
            bench.post("resume")
        assert list(results) == [True] * len(IMPATIENT)


def test_nodes_fetch_gets_no_interim_response_though_it_poses_as_requests(lab):
    bench = Bench(lab)
    code = "fetch(process.argv[1], {headers: {'User-Agent': 'python-requests/2.34'}}).then(r => console.log(r.status))"
    assert printed(fetch_held(bench, ["node", "-e", code, *bench.urls(1)], 3)) == ["200"]


@pytest.mark.parametrize("scheme", ["http", "https"])
@on_an_island
def test_a_page_with_80_subresources_loads_under_a_crawl_delay(lab, scheme):
    kinds = [
        ("gif", '<img src="{}">'),
        ("jpg", '<img src="{}">'),
        ("js", '<script src="{}"></script>'),
        ("css", '<link rel="stylesheet" href="{}">'),
    ]
    tags = {f"{number}.{suffix}": tag for number in range(SUBRESOURCES // 4) for suffix, tag in kinds}
    html = '<link rel="icon" href="data:,">' + "".join(tag.format(name) for name, tag in tags.items())
    files = {"index.html": html} | dict.fromkeys(tags, "/**/")
    bench = Bench(lab, rate=8, files=files | {"robots.txt": "User-agent: *\nCrawl-delay: 5"})
    urls = [f"{bench.site.url(scheme)}/{name}" for name in files]

    result = bench.run([*COMMANDS[BROWSERS[0]], urls[0]])

    assert printed(result) == all_200(urls), result.stderr
    assert bench.site_statuses()["429"], "the site's limit was never met"
