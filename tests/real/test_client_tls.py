"""Clients whose TLS has nothing in common with the proxy's."""

import json
import subprocess

import pytest
from client_lab import printed, run
from lab import Politeproxy, certify, eventually, program
from test_old_tls import ANY, PAGE, UNPACED, serve

TLS12 = {"maxVersion": "TLSv1.2"}
LIMITS = {
    "rsa-suite": TLS12 | {"ciphers": "ECDHE-RSA-AES128-GCM-SHA256"},
    "cbc": TLS12 | {"ciphers": "ECDHE-RSA-AES128-SHA256:ECDHE-ECDSA-AES128-SHA256"},
    "rsa-key-exchange": TLS12 | {"ciphers": "AES128-GCM-SHA256"},
    "rsa-signature": {"sigalgs": "RSA-PSS+SHA256"},
    "rsa-signature-after-a-second-hello": {"sigalgs": "RSA-PSS+SHA256", "ecdhCurve": "P-384:P-256"},
    "p-384": {"ecdhCurve": "P-384"},
    "not-the-leafs-curve": TLS12 | {"ecdhCurve": "X25519"},
    "tls-1.0": {"minVersion": "TLSv1", "maxVersion": "TLSv1", "ciphers": f"DEFAULT:{ANY}"},
    "tls-1.1": {"minVersion": "TLSv1.1", "maxVersion": "TLSv1.1", "ciphers": f"DEFAULT:{ANY}"},
}
# It asks with each set of options in turn.
SCRAPER = """
    const [, url, all] = process.argv;
    const get = (options) => new Promise((done) => {
        const route = (r) => ("politeproxy-request-id" in r.headers ? "intercepted" : "tunnelled");
        const show = (r) => r.resume().on("end", () => done(`${r.statusCode} ${route(r)}`));
        require("https").get(url, { agent: false, ...options }, show).on("error", (error) => done(error.code));
    });
    (async () => {
        for (const [name, options] of Object.entries(JSON.parse(all))) {
            console.log(name, await get(options));
        }
    })();
"""
TRUSTING = f"tls.extra_roots = ['site.pem']\n{UNPACED}"


@pytest.fixture
def site(lab):
    certify(lab)
    return serve(lab, "site")


def rsa_curl(proxy, url):
    command = [program("curl"), "-sS", "-m", "20", "--tls-max", "1.2", "--ciphers", "ECDHE-RSA-AES128-GCM-SHA256", url]
    done = subprocess.run(command, env=proxy.environment(), capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_such_a_client_gets_its_page_and_the_next_is_still_intercepted(lab, site):
    served = {"usual": {}, "tls-1.2": TLS12, "x25519": {"ecdhCurve": "X25519"}, "retry": {"ecdhCurve": "P-384:X25519"}}
    command = ["node", "-e", SCRAPER, site, json.dumps(LIMITS | served)]
    result = run(lab, command, "--config", lab.write("run.toml", TRUSTING))
    expected = [f"{name} 200 tunnelled" for name in LIMITS] + [f"{name} 200 intercepted" for name in served]
    assert printed(result) == sorted(expected), result.stderr
    assert "tunnelled automatically for" not in result.stderr


def test_the_log_and_the_status_say_why_it_is_tunnelled(lab, site):
    proxy = Politeproxy(lab, f"log.access = true\n{TRUSTING}")
    assert PAGE in rsa_curl(proxy, site)
    assert [host["auto_tunnel"] for host in json.loads(proxy.get("/api/hosts"))] == ["client-tls"]
    assert eventually(lambda: '"cause":"client-tls"' in proxy.log.read_text())
    assert eventually(lambda: '"method":"CONNECT"' in proxy.log.read_text())


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        (f"{TRUSTING}auto_tunnel = false", "`auto_tunnel` is false"),
        (f"{TRUSTING}quota = '9/day'", "would hide its requests from `quota`"),
        (f"{TRUSTING}[[hosts]]\nmatch = '*'\npath = '/private'\ndeny = true", "would hide its paths from `deny`"),
        (f"{TRUSTING}deny = true", '"status":403'),
        (f"offline = true\n{TRUSTING}", '"status":504'),
    ],
    ids=["turned-off", "quota", "denied-path", "denied-host", "offline"],
)
def test_it_is_not_tunnelled_past_a_bound(lab, site, settings, why):
    proxy = Politeproxy(lab, f"log.access = true\n{settings}")
    assert "handshake failure" in rsa_curl(proxy, site)
    assert eventually(lambda: why in proxy.log.read_text())
