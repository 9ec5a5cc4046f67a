"""Real clients with certificates of their own, at an nginx that asks for one and at one that does not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from island import on_an_island
from lab import BINARY, NGINX_TEMP_PATHS, ROOT, Politeproxy, certify, free_port, program

ME = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=me -keyout me.key -out me.pem"
EXPORT = "pkcs12 -export -in me.pem -inkey me.key -out me.p12 -passout pass:secret"
CURL = ["curl", "-sSL", "--cert", "me.pem", "--key", "me.key"]
REQUESTS = "import requests, sys; print(requests.get(sys.argv[1], cert=('me.pem', 'me.key')).text)"
HTTPX = """
import httpx, ssl, sys
context = ssl.create_default_context()
context.load_cert_chain("me.pem", "me.key")
print(httpx.Client(verify=context, http2=True, follow_redirects=True).get(sys.argv[1]).text)
"""
JAVA = """
import java.net.URI;
import java.net.http.*;

public class Get {
    public static void main(String[] urls) throws Exception {
        for (var url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).build();
            System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
KEY_STORE = ["-Djavax.net.ssl.keyStore=me.p12", "-Djavax.net.ssl.keyStorePassword=secret"]
MEMBERS = {
    "curl": [*CURL, "--http1.1"],
    "curl-h2": [*CURL, "--http2"],
    "curl-tls12": [*CURL, "--tls-max", "1.2"],
    "requests": ["python", "-c", REQUESTS],
    "httpx-h2": ["python", "-c", HTTPX],
    "java": ["java", *KEY_STORE, "Get.java"],
    "java-tls12": ["java", *KEY_STORE, "-Djdk.tls.client.protocols=TLSv1.2", "Get.java"],
}
FOLLOW_NO_REDIRECTS = ["java", "java-tls12"]


class Shop:
    """Each page says whether nginx verified a client certificate: SUCCESS or NONE."""

    def __init__(self, lab):
        self.folder = lab.folder
        certify(lab)
        for command in (ME, EXPORT):
            subprocess.run([program("openssl"), *command.split()], cwd=lab.folder, check=True, capture_output=True)
        lab.write("Get.java", JAVA)
        self.ports = {asks: free_port() for asks in ("off", "optional")}
        servers = [
            f"server {{ listen 127.0.0.1:{port} ssl http2; ssl_verify_client {asks}; return 200 $ssl_client_verify; }}"
            for asks, port in self.ports.items()
        ]
        settings = f"""
            daemon off; master_process off; user root; pid nginx.pid; error_log stderr crit;
            events {{}}
            http {{
                {NGINX_TEMP_PATHS} access_log off; default_type text/html; ssl_protocols TLSv1.2 TLSv1.3;
                ssl_certificate site.pem; ssl_certificate_key site.key; ssl_client_certificate me.pem;
                {" ".join(servers)}
            }}
        """
        command = [program("nginx"), "-e", "stderr", "-p", lab.folder, "-c", lab.write("nginx.conf", settings)]
        lab.start("nginx", command, self.ports["optional"])
        self.proxy = Politeproxy(lab, "[defaults]\nstart_rate = 100\nmax_rate = 100\n[tls]\nextra_roots = ['site.pem']")

    def url(self, asks):
        return f"https://localhost:{self.ports[asks]}/prices"

    def run(self, *command):
        environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(self.folder)}
        command = [BINARY, "run", "--admin", self.proxy.admin, "--state-dir", "state", "--", *command]
        done = subprocess.run(
            command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=120, check=False
        )
        assert done.returncode == 0 and "rejected the proxy" not in done.stderr, done.stderr
        return done.stdout.strip()

    def has_tunnelled(self):
        return "tunnelled automatically" in self.proxy.log.read_text()


@pytest.fixture
def shop(lab):
    return Shop(lab)


@pytest.mark.parametrize("client", MEMBERS)
def test_a_client_is_tunnelled_only_to_a_site_that_asks_for_its_certificate(shop, client):
    assert shop.run(*MEMBERS[client], shop.url("off")) == "NONE"
    assert not shop.has_tunnelled()
    url = shop.url("optional")
    if client in FOLLOW_NO_REDIRECTS:
        said = shop.run(*MEMBERS[client], url, url)
        assert "Your next connection is tunnelled" in said and said.endswith("SUCCESS")
    else:
        assert shop.run(*MEMBERS[client], url) == "SUCCESS"


@on_an_island
def test_a_client_without_a_certificate_is_intercepted_at_a_site_that_asks(shop):
    for command in (["curl", "-sS"], ["java", "Get.java"]):
        assert shop.run(*command, shop.url("optional")) == "NONE"
    browsed = shop.run("python", ROOT / "examples/with_playwright.py", shop.url("optional"))
    assert f"200 {shop.url('optional')}" in browsed
    assert not shop.has_tunnelled()


@on_an_island
def test_a_browser_with_a_certificate_is_not_asked_for_it_unless_the_site_asks(shop):
    (shop.folder / ".pki/nssdb").mkdir(parents=True)
    shop.run("certutil", "-d", "sql:.pki/nssdb", "-N", "--empty-password")
    assert "IMPORT SUCCESSFUL" in shop.run("pk12util", "-d", "sql:.pki/nssdb", "-i", "me.p12", "-W", "secret")
    code = (ROOT / "examples/with_playwright.py").read_text().replace("chromium-headless-shell", "chromium")
    assert f"200 {shop.url('off')}" in shop.run("python", "-c", code, shop.url("off"))
