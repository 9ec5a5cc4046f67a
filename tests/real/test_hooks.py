"""The hooks change only defaults, keep the user's own, and step aside. What goes round the proxy is told."""

import textwrap
from pathlib import Path

import playwright
import pytest
from client_lab import QUICK, Bench, printed, run, start
from fleet_lab import Site
from lab import Tinyproxy

WARNING = "goes round the proxy to "
GET_AIOHTTP = """
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession({}) as session:
        print("Politeproxy-Request-Id" in (await session.get(URL)).headers)
asyncio.run(main())
"""
GET = {
    "aiohttp": GET_AIOHTTP.format(""),
    "urllib3": "import urllib3; print('Politeproxy-Request-Id' in urllib3.request('GET', URL).headers)",
    "httpx": "import httpx; c = httpx.Client(transport=httpx.HTTPTransport()); "
    "print('Politeproxy-Request-Id' in c.get(URL).headers)",
    "httpx-async": "import asyncio, httpx; c = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport()); "
    "print('Politeproxy-Request-Id' in asyncio.run(c.get(URL)).headers)",
}
NODE_GET = {
    "fetch": "fetch(URL).then((r) => console.log(r.headers.has('politeproxy-request-id')))",
    "agent": "const http = require('http'); const agent = new http.Agent({keepAlive: true}); "
    "http.get(URL, {agent}, (r) => { console.log('politeproxy-request-id' in r.headers); r.resume(); })",
}


def command(client, url):
    if client in NODE_GET:
        return ["node", "-e", NODE_GET[client].replace("URL", repr(url))]
    return python(GET[client], url)


def python(code, url=""):
    return ["python", "-c", f"URL = {url!r}\n{textwrap.dedent(code)}"]


@pytest.mark.parametrize("client", [*GET, *NODE_GET])
def test_a_hook_heeds_no_proxy_and_can_be_turned_off(lab, client):
    get = command(client, Site(lab).url)
    results = [run(lab, get), run(lab, get, "--set", "hooks=false"), run(lab, get, no_proxy="a.test,127.0.0.1")]
    assert [printed(result)[0].lower() for result in results] == ["true", "false", "false"]


def test_a_scripts_own_choice_stands_and_is_warned_of(lab):
    site, theirs = Site(lab), Tinyproxy(lab)
    for options, place in (("trust_env=False", site.url), (f"proxy={theirs.url!r}", theirs.url)):
        result = run(lab, python(GET_AIOHTTP.format(options), site.url))
        assert printed(result) == ["False"] and f"{WARNING}127.0.0.1:{place.rsplit(':')[-1]}" in result.stderr


def test_a_scripts_own_route_stands_in_node_and_httpx(lab):
    site, theirs = Site(lab), Tinyproxy(lab)
    login = "{'Proxy-Authorization': 'Basic ' + btoa('user:secret')}"
    options = f"{{host: '127.0.0.1', port: {theirs.url.rsplit(':')[-1]}, path: '{site.url}/own', headers: {login}}}"
    code = f"require('http').get({options}, (r) => {{ console.log(r.statusCode); r.resume(); }})"
    assert printed(run(lab, ["node", "-e", code])) == ["200"] and f"{site.url}/own" in theirs.log.read_text()
    for choice in ("trust_env=False", "mounts={'all://127.0.0.1': None}"):
        code = GET["httpx"].replace("Client(", f"Client({choice}, ")
        assert printed(run(lab, python(code, site.url))) == ["False"]


def test_a_new_node_gets_every_page_by_its_own_agents_and_by_axios(lab):
    node = Path(playwright.__file__).with_name("driver") / "node"
    code = """
        const https = require("https");
        const url = "https://politeproxy.invalid/";
        const get = () => new Promise((done) => https.get(url, { agent: false }, (r) => done(r.resume().statusCode)));
        (async () => {
            const statuses = new Set([(await require("axios").get(url)).status, (await fetch(url)).status]);
            for (let count = 0; count < 100; count++) statuses.add(await get());
            console.log(...statuses);
        })();
    """
    assert printed(run(lab, [node, "-e", code])) == ["200"]


def test_aiohttp_is_routed_hop_by_hop_and_keeps_its_own_errors(lab):
    site = Site(lab)
    exempt = Site(lab, lambda path: (302, {"Location": site.url}))
    code = """
        import aiohttp, asyncio
        async def main():
            async with aiohttp.ClientSession(URL) as session:
                print("Politeproxy-Request-Id" in (await session.get("/?next=http://a.test")).headers)
            async with aiohttp.ClientSession() as session:
                print(type((await asyncio.gather(session.get("http://[bad/"), return_exceptions=True))[0]).__name__)
        asyncio.run(main())
    """
    result = run(lab, python(code, exempt.url.replace("127.0.0.1", "localhost")), no_proxy="localhost")
    assert printed(result) == ["InvalidUrlClientError", "True"]


def test_the_users_own_start_up_files_still_run(lab):
    (lab.folder / "own").mkdir()
    lab.write("own/sitecustomize.py", "print('python'); MARK = 1")
    prepended = lab.write("own.php", "<?php echo 'php ';")
    lab.write("own/own.ini", f"auto_prepend_file = {prepended}")
    preload = lab.write("own.cjs", "console.log('node')")
    script = lab.write("empty.php", "<?php echo 'ran';")
    own = lab.folder / "own"
    variables = {"PYTHONPATH": str(own), "PHP_INI_SCAN_DIR": f":{own}", "NODE_OPTIONS": f"--require {preload}"}
    shell = f"python -c 'import sitecustomize; print(sitecustomize.MARK)'; node -e 0; php {script}"
    assert run(lab, ["sh", "-c", shell], **variables).stdout == "python\n1\nnode\nphp ran"


@pytest.mark.parametrize("version", ["9.0", "2.0"])
def test_a_version_that_is_new_or_built_otherwise_is_left_as_it_is(lab, version):
    (lab.folder / "own").mkdir()
    rest = "ProxyManager = make_headers = 0" if version == "9.0" else ""
    fake = f"__version__ = '{version}'\nclass PoolManager:\n def urlopen(self): return 'own'\n clear = urlopen\n{rest}"
    lab.write("own/urllib3.py", fake)
    code = "import urllib3; print(urllib3.PoolManager().urlopen())"
    assert printed(run(lab, python(code), PYTHONPATH=str(lab.folder / "own"))) == ["own"]


def test_a_hook_adds_the_hold_to_a_default_timeout_alone(lab):
    code = """
        import curl_cffi, httpx
        from playwright._impl.timeout_settings import TimeoutSettings
        context = TimeoutSettings()
        page = TimeoutSettings(context)
        print(page.navigation_timeout(None), page.navigation_timeout(30_000), page.timeout(None))
        context.set_default_timeout(30_000)
        print(page.navigation_timeout(None))
        print(curl_cffi.Session().timeout, curl_cffi.Session(timeout=30).timeout)
        print(httpx.Client().timeout.pool, httpx.Client(timeout=5).timeout.pool)
    """
    result = run(lab, python(code), "--set", "max_wait=100")
    assert result.stdout.split() == ["130000.0", "30000", "30000", "30000", "130.0", "30", "None", "5"], result.stderr


@pytest.mark.parametrize("client", ["python", "curl"])
def test_a_bypass_is_told_while_the_scraper_runs_though_another_request_came_through(lab, client):
    site = Site(lab, latency=0 if client == "python" else 5)
    place = site.url.removeprefix("http://")
    direct = {
        "python": f"python -c \"import http.client as h; h.HTTPConnection('{place}').request('GET', '/')\"",
        "curl": f"curl -s --noproxy '*' {site.url}",
    }
    scraper = start(lab, ["sh", "-c", f"curl -s http://politeproxy.invalid/; {direct[client]}; read line"])
    assert "private daemon" in scraper.stderr.readline()
    warning = scraper.stderr.readline()
    assert f"{WARNING}{place}" in warning and "_PROXY" not in warning.upper()
    assert f"went round the proxy to {place}" in scraper.communicate("\n", timeout=60)[1]


def test_no_proxy_is_named_if_it_is_the_cause_and_own_services_draw_no_warning(lab):
    site = Site(lab)
    get = python(GET["urllib3"], site.url)
    assert "NO_PROXY exempts that host" in run(lab, get, NO_PROXY="127.0.0.1").stderr
    assert WARNING not in run(lab, get, "--except", "localhost", NO_PROXY="127.0.0.1").stderr
    own = "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname()); "
    assert WARNING not in run(lab, python(f"{own}import time; time.sleep(2)")).stderr


@pytest.mark.parametrize("is_private", [True, False])
def test_a_client_with_roots_of_its_own_is_told_the_cure_and_no_variable(lab, is_private):
    bench = Bench(lab)
    flags = ("--config", bench.config) if is_private else ()
    result = bench.run(["curl", "-s", "--cacert", bench.site.certificate, *bench.urls(1)], *flags)
    assert "rejected the proxy's certificate for localhost" in result.stderr
    assert "SSL_CERT_FILE" not in result.stderr + bench.proxy.log.read_text()


def test_plain_grpc_needs_no_setting_and_takes_no_pool(lab):
    code = """
        import grpc
        from concurrent.futures import ThreadPoolExecutor
        server = grpc.server(ThreadPoolExecutor())
        echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Own", echo)])
        channel = grpc.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        print(channel.unary_unary("/Own/Echo")(b"hello", timeout=20).decode())
    """
    result = run(lab, python(code), *QUICK, "--set", "upstream=http://127.0.0.1:1")
    assert printed(result) == ["hello"] and "HOST" not in result.stderr and "requests came" in result.stderr
