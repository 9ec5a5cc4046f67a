"""A client that a hook routes still gets what it would get directly."""

import json
import runpy
import shutil
import socket
import ssl
import subprocess
import threading
from hashlib import sha256
from pathlib import Path

import playwright
import pytest
from client_lab import QUICK, printed, run
from fleet_lab import Site
from lab import ROOT, Nginx, Tinyproxy
from test_hooks import WARNING, python

HOOKS = ROOT / "src/cli/hooks"
NEW_NODE = Path(playwright.__file__).with_name("driver") / "node"
# These are only ever given to pure functions. Nothing connects to them, or looks them up.
PASSED_BY = [
    *("169.254.169.254", "169.254.170.2", "100.100.100.200", "metadata.google.internal", "Metadata.Google.Internal."),
    *("[fe80::1]", "[febf::1]", "[fe80::1%25eth0]", "[fd00:ec2:0::254]", "[fd20:ce::254]", "[::ffff:a9fe:a9fe]"),
]
ROUTED = ["169.255.0.1", "100.100.100.201", "10.0.0.1", "[fec0::1]", "169.254.0.1.a.test", "metadata.a.test"]


def test_pythons_hooks_pass_by_what_the_proxy_refuses(monkeypatch):
    facts = runpy.run_path(HOOKS / "python/_politeproxy_hooks/facts.py")
    told = {"proxy": "127.0.0.1:1", "bundle": "", "ca_key": "", "max_wait": 1, "watch_port": None}
    monkeypatch.setenv("_POLITEPROXY_HOOKS", json.dumps(told))
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    hosts = PASSED_BY + ROUTED
    assert [host for host in hosts if facts["for_url"](f"http://{host}:80/")] == ROUTED
    assert all(facts["for_url"](f"http://{host}/", may_reach_link_local=False) for host in hosts)


@pytest.mark.parametrize("node", [shutil.which("node"), NEW_NODE], ids=["usual", "new"])
def test_nodes_hook_passes_by_what_the_proxy_refuses(node):
    code = """
        const [, hook, ...hosts] = process.argv;
        const proxy = new URL("http://127.0.0.1:1");
        console.log(...hosts.filter((host) => !require(hook).goesDirect(proxy, host.replace(/[[\\]]/g, ""), 80)));
    """
    command = [node, "-e", code, HOOKS / "node.cjs", *PASSED_BY, *ROUTED]
    assert subprocess.run(command, env={}, capture_output=True, text=True, check=True).stdout.split() == ROUTED


def test_a_new_nodes_fetch_can_pass_a_host_by(lab):
    code = """
        const [, hook, url] = process.argv;
        require(hook).exemptFromFetch((host) => host === "localhost");
        const isRouted = async (url) => (await fetch(url)).headers.has("politeproxy-request-id");
        Promise.all([url, url.replace("127.0.0.1", "localhost")].map(isRouted)).then((all) => console.log(...all));
    """
    assert printed(run(lab, [NEW_NODE, "-e", code, HOOKS / "node.cjs", Site(lab).url])) == ["true false"]


def test_urllib3_routes_each_hop_and_trafilatura_passes_nothing_by(lab):
    site = Site(lab)
    first = Site(lab, {"/": (302, {"Location": site.url.replace("127.0.0.1", "localhost")})}.get)
    code = """
        import urllib3, trafilatura.downloads as downloads
        from _politeproxy_hooks import facts
        # Loopback stands in for a link-local host.
        facts.is_link_local = lambda host: host == "localhost"
        pools = (urllib3.PoolManager(), downloads.create_pool(ssrf_protection=False), downloads.create_pool())
        print(*("Politeproxy-Request-Id" in pool.request("GET", URL).headers for pool in pools))
    """
    assert printed(run(lab, python(code, first.url), *QUICK)) == ["False False True"]


def test_a_clouds_sdk_passes_the_proxy_by_and_a_link_does_not(lab):
    code = """
        import botocore.utils, requests
        from _politeproxy_hooks import facts
        # Loopback stands in for a link-local host.
        facts.is_link_local = lambda host: host == "localhost"
        for url in (URL.replace("127.0.0.1", "localhost"), URL):
            fields = ({}, {"Metadata-Flavor": "Google"}, {"metadata": "true"})
            routed = ["Politeproxy-Request-Id" in requests.get(url, headers=own).headers for own in fields]
            print(*routed, bool(botocore.utils.get_environ_proxies(url)))
    """
    assert printed(run(lab, python(code, Site(lab).url), *QUICK)) == ["True False False False", "True True True True"]


# Each way of naming roots prints its status, and whether the proxy intercepted it.
OWN_ROOTS = """
import aiohttp, asyncio, certifi, httpx, ssl, urllib3
def context(file=None, more=None):
    made = ssl.create_default_context(cafile=file)
    if more:
        made.load_verify_locations(more)
    return made
def show(name, status, headers):
    print(name, status, "Politeproxy-Request-Id" in headers)
def by_urllib3(name, url=URL, **options):
    response = urllib3.PoolManager(**options).request("GET", url)
    show(f"urllib3-{name}", response.status, response.headers)
async def by_aiohttp(name, choice):
    for connector, options in ((aiohttp.TCPConnector(ssl=choice), {}), (None, {"ssl": choice})):
        async with aiohttp.ClientSession(connector=connector) as session, session.get(URL, **options) as response:
            show(f"aiohttp-{name}", response.status, response.headers)
def by_all(name, choice):
    by_urllib3(name, ssl_context=choice)
    asyncio.run(by_aiohttp(name, choice))
    response = httpx.Client(transport=httpx.HTTPTransport(verify=choice)).get(URL)
    show(f"httpx-{name}", response.status_code, response.headers)
"""


def endings(result):
    return {line.split(" ", 1)[1] for line in printed(result)}


def test_a_python_client_with_roots_of_its_own_gets_its_pages(lab):
    site = Nginx(lab, 1000, 1000)
    redirect = Site(lab, {"/": (302, {"Location": site.url("https")})}.get)
    pin = sha256(ssl.PEM_cert_to_DER_cert(site.certificate.read_text())).digest()
    code = f"""{OWN_ROOTS}
FILE = {str(site.certificate)!r}
by_all("alone", context(FILE))
by_all("added", context(more=FILE))
by_urllib3("file", ca_certs=FILE)
by_urllib3("data", ca_cert_data=open(FILE).read())
by_urllib3("redirected", {redirect.url!r}, ca_certs=FILE)
by_urllib3("pin", cert_reqs="NONE", assert_fingerprint={pin.hex()!r})
asyncio.run(by_aiohttp("pin", aiohttp.Fingerprint({pin!r})))
"""
    upstream = Tinyproxy(lab)
    result = run(lab, python(code, site.url("https")), *QUICK, POLITEPROXY_UPSTREAM=upstream.url)
    assert endings(result) == {"200 False"} and WARNING not in result.stderr
    assert "tunnelled automatically for own-roots" in result.stderr
    assert upstream.log.read_text().count("CONNECT localhost:") == len(printed(result))
    assert "/robots.txt" in [path for _, path in redirect.visits], "plain HTTP was not routed"


@pytest.mark.parametrize("https", ["intercept", "tunnel"])
def test_a_client_with_roots_of_its_own_outwaits_its_timeout_for_a_tunnel(lab, https):
    site = Nginx(lab, 1000, 1000)
    code = f"""{OWN_ROOTS}
from concurrent.futures import ThreadPoolExecutor
own = lambda: context({str(site.certificate)!r})
ways = [
    lambda: urllib3.PoolManager(ssl_context=own(), timeout=3, retries=False).request("GET", URL).status,
    lambda: httpx.Client(transport=httpx.HTTPTransport(verify=own()), timeout=3).get(URL).status_code,
    lambda: asyncio.run(by_aiohttp_alone()),
]
async def by_aiohttp_alone():
    async with aiohttp.ClientSession() as session, session.get(URL, ssl=own()) as response:
        return response.status
ways[0]()
print(*ThreadPoolExecutor().map(lambda way: way(), ways))
"""
    result = run(lab, python(code, site.url("https")), "--set", "start_rate=0.2", "--set", f"https={https}")
    assert printed(result) == ["200 200 200"]


@pytest.mark.parametrize("setting", ["deny=true", "auto_tunnel=false"])
def test_roots_of_its_own_take_no_client_past_a_refusal(lab, setting):
    site = Nginx(lab, 1000, 1000)
    code = f"{OWN_ROOTS}by_urllib3('file', ca_certs={str(site.certificate)!r}, retries=False)"
    result = run(lab, python(code, site.url("https")), *QUICK, "--set", setting)
    assert "Tunnel connection failed" in result.stderr and not site.requests()


def test_a_wrong_pin_is_still_refused(lab):
    code = f"""{OWN_ROOTS}
pin = bytes(32)
ways = (
    lambda: asyncio.run(by_aiohttp("pin", aiohttp.Fingerprint(pin))),
    lambda: by_urllib3("pin", cert_reqs="NONE", assert_fingerprint=pin.hex(), retries=False),
)
for way in ways:
    try:
        way()
    except Exception as error:
        print(type(error).__name__)
"""
    result = run(lab, python(code, Nginx(lab, 1000, 1000).url("https")), *QUICK)
    assert printed(result) == ["SSLError", "ServerFingerprintMismatch"]


def test_a_python_client_with_the_usual_roots_or_no_check_is_intercepted(lab):
    site = Nginx(lab, 1000, 1000)
    code = f"""{OWN_ROOTS}
by_all("default", context())
by_all("certifi", context(certifi.where()))
by_all("unchecked", ssl._create_unverified_context())
by_urllib3("file", ca_certs=certifi.where())
by_urllib3("both", ca_certs=certifi.where(), ssl_context=urllib3.util.create_urllib3_context())
"""
    result = run(lab, python(code, site.url("https")), *QUICK, POLITEPROXY_TLS__EXTRA_ROOTS=str(site.certificate))
    assert endings(result) == {"200 True"}


@pytest.mark.parametrize("node", ["node", NEW_NODE], ids=["usual", "new"])
def test_node_is_tunnelled_only_with_roots_of_its_own(lab, node):
    site = Nginx(lab, 1000, 1000)
    code = """
        const [, url, file, kind] = process.argv;
        const https = require("https");
        const [ca, bundle] = [file, process.env.SSL_CERT_FILE].map((name) => require("fs").readFileSync(name));
        const secureContext = require("tls").createSecureContext({ ca });
        const own = [{ ca }, { ca: [bundle, `${ca}`] }, { agent: new https.Agent({ ca }) }, { secureContext }];
        const usual = [{}, { ca: bundle }, { ca, rejectUnauthorized: false }];
        const show = (r) => console.log(kind, r.resume().statusCode, "politeproxy-request-id" in r.headers);
        for (const options of kind === "own" ? own : usual) {
            https.get(url, options, show);
        }
    """
    command = [node, "-e", code, site.url("https"), site.certificate]
    result = run(lab, [*command, "own"], *QUICK)
    assert printed(result) == ["own 200 false"] * 4
    assert "tunnelled automatically for own-roots" in result.stderr and WARNING not in result.stderr
    known = {"POLITEPROXY_TLS__EXTRA_ROOTS": str(site.certificate)}
    assert printed(run(lab, [*command, "usual"], *QUICK, **known)) == ["usual 200 true"] * 3


@pytest.mark.parametrize("node", ["node", NEW_NODE], ids=["usual", "new"])
def test_axios_keeps_its_https_agent_on_every_hop(lab, node):
    site = Nginx(lab, 1000, 1000)
    page = f"{site.url('https')}/page?a=%20"
    redirect = Site(lab, {"/": (302, {"Location": page})}.get)
    code = """
        const [, page, redirect, file] = process.argv;
        const httpsAgent = new (require("https").Agent)({ ca: require("fs").readFileSync(file) });
        const show = (r) => console.log(r.status, r.request.path, r.request.hasHeader("proxy-authorization"));
        for (const [url, options] of [[page, {}], [page, { maxRedirects: 0 }], [redirect, {}]]) {
            require("axios").get(url, { httpsAgent, ...options }).then(show);
        }
    """
    config = lab.write("login.toml", "[access]\nusers = { crawler = 'secret' }")
    result = run(lab, [node, "-e", code, page, redirect.url, site.certificate], *QUICK, "--config", config)
    assert printed(result) == ["200 /page?a=%20 false"] * 3, result.stderr
    assert "tunnelled automatically for own-roots" in result.stderr and WARNING not in result.stderr


def test_axios_gets_its_page_with_an_agent_that_cannot_shake_hands_with_the_proxy(lab):
    site = Nginx(lab, 1000, 1000)
    code = """
        const rsa = { maxVersion: "TLSv1.2", ciphers: "ECDHE-RSA-AES128-GCM-SHA256" };
        for (const limits of [rsa, { sigalgs: "RSA-PSS+SHA256" }, { ecdhCurve: "P-384" }]) {
            const httpsAgent = new (require("https").Agent)(limits);
            require("axios").get(process.argv[1], { httpsAgent }).then((r) => console.log(r.status));
        }
    """
    known = {"POLITEPROXY_TLS__EXTRA_ROOTS": str(site.certificate)}
    result = run(lab, ["node", "-e", code, site.url("https")], *QUICK, **known)
    assert printed(result) == ["200"] * 3
    assert "tunnelled automatically for client-tls" in result.stderr and WARNING not in result.stderr


def test_axios_keeps_a_login_of_its_own(lab):
    code = """
        const { hostname: host, port } = new URL(process.env.https_proxy);
        for (const password of ["secret", "wrong"]) {
            const proxy = { protocol: "http", host, port, auth: { username: "crawler", password } };
            const show = (r) => console.log(password, r.status);
            require("axios").get("https://politeproxy.invalid/", { proxy, validateStatus: null }).then(show);
        }
    """
    config = lab.write("login.toml", "[access]\nusers = { crawler = 'secret' }")
    assert printed(run(lab, ["node", "-e", code], "--config", config)) == ["secret 200", "wrong 407"]


def test_axios_has_its_plain_http_retried_though_https_is_tunnelled(lab):
    answers = [(429, {"Retry-After": 1})]
    site = Site(lab, lambda path: answers.pop() if path == "/" and answers else None)
    result = run(lab, ["node", "examples/with_axios.cjs", site.url], "--set", "https=tunnel")
    assert printed(result) == [f"200 {site.url}"] and not answers


@pytest.mark.parametrize("way", ["file", "flag"])
def test_php_runs_under_open_basedir_and_keeps_it(lab, way):
    site, folder = Site(lab), lab.folder / "own scripts"
    folder.mkdir()
    prepended = lab.write("own scripts/first.php", "<?php echo 'first ';")
    code = "<?php file_get_contents($argv[1]); echo $http_response_header[0], ' ', ini_get('open_basedir');"
    script = lab.write("own scripts/main.php", code)
    limit = f'open_basedir="{folder}"'
    ini = lab.write("own.ini", f'auto_prepend_file="{prepended}"\n{limit if way == "file" else ""}')
    # By its whole path, PHP is run without the stand-in.
    php = [shutil.which("php")] if way == "file" else ["php", "-d", limit]
    assert printed(run(lab, [*php, "-c", ini, script, site.url])) == [f"first HTTP/1.1 200 OK {folder}"]


@pytest.mark.parametrize("way", ["file", "flag"])
@pytest.mark.parametrize(("setting", "streams"), [("curl.cainfo", "no"), ("openssl.cafile", "yes")])
def test_php_keeps_its_own_roots_beside_the_ca(lab, way, setting, streams):
    site = Nginx(lab, 1000, 1000)
    code = """<?php
        $curl = curl_init($argv[1]);
        curl_setopt($curl, CURLOPT_RETURNTRANSFER, true);
        echo curl_exec($curl) ? 'yes ' : 'no ', @file_get_contents($argv[1]) ? 'yes' : 'no';
    """
    own = f"{setting}={site.certificate}"
    flags = ["-c", lab.write("own.ini", own)] if way == "file" else ["-d", own]
    command = ["php", *flags, lab.write("get.php", code)]
    assert printed(run(lab, [*command, "https://politeproxy.invalid/"])) == ["yes yes"]
    assert printed(run(lab, [*command, site.url("https")], "--except", "localhost")) == [f"yes {streams}"]


def test_a_site_gets_the_head_that_urllib3_would_send_directly(lab):
    server, heads = socket.create_server(("127.0.0.1", 0)), []
    lab.cleanup.enter_context(server)

    def serve():
        for _ in range(6):
            with server.accept()[0] as connection:
                heads.append(connection.recv(65536).decode())
                connection.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")

    threading.Thread(target=serve, daemon=True).start()
    code = """
        import urllib3
        pool = urllib3.PoolManager()
        responses = [
            pool.request("GET", URL),
            pool.request("GET", URL, headers={"X-Own": "1", "accept": "text/html"}),
            pool.request("GET", URL.replace("//", "//me:secret@") + "a b/../c?d#e"),
        ]
        print(*("Politeproxy-Request-Id" in response.headers for response in responses))
    """
    get = python(code, f"http://127.0.0.1:{server.getsockname()[1]}/")
    assert printed(run(lab, get, "--set", "hooks=false")) == ["False False False"]
    assert printed(run(lab, get, *QUICK, "--set", "robots=ignore")) == ["True True True"]
    assert heads[3:] == heads[:3]
