"""The image alone. Every container has a read-only root and no capabilities."""

import json
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from containers import attempt, eventually, free_port, http, inspect, logs, run, wait, wait_until_healthy

ALLOW = "--env=POLITEPROXY_ACCESS__ALLOW_CLIENTS=127.0.0.1/32"


@pytest.fixture
def image(request):
    """One that is given needs none of the others to be made."""
    return os.environ.get("PROXY_IMAGE") or request.getfixturevalue("images")["PROXY_IMAGE"]


def test_it_is_small_and_becomes_healthy_without_root(docker, image):
    assert inspect(image)["Size"] < 50e6
    proxy = docker.start(image, ALLOW)
    wait_until_healthy(proxy)
    assert run("docker", "top", proxy, "-o", "pid,uid,gid,comm").split()[5:] == ["65532", "65532", "politeproxy"]
    assert "WARN" not in logs(proxy)


def test_the_health_check_follows_the_admin_port_and_can_fail(docker, image):
    proxy = docker.start(image, ALLOW, "--env=POLITEPROXY_ADMIN=0.0.0.0:5000")
    wait_until_healthy(proxy)
    _, *check = inspect(proxy)["Config"]["Healthcheck"]["Test"]
    assert attempt("docker", "exec", "--env=POLITEPROXY_ADMIN=0.0.0.0:4291", proxy, *check).returncode == 1


def test_it_will_not_be_an_open_proxy(docker, image):
    proxy = docker.start(image)
    assert wait(proxy) != 0
    assert "allow_clients" in logs(proxy)


def test_sigterm_lets_an_https_request_finish_and_exits_0(docker, image, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=site -keyout site.key -out site.pem"
    run("openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1", cwd=tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "site.pem", tmp_path / "site.key")
    (settings := tmp_path / "proxy.toml").write_text("[defaults]\nrobots = 'ignore'\n[tls]\nextra_roots = ['site.pem']")
    listen, admin = free_port(), free_port()
    proxy = docker.start(
        image,
        f"--env=POLITEPROXY_LISTEN=127.0.0.1:{listen}",
        f"--env=POLITEPROXY_ADMIN=127.0.0.1:{admin}",
        "--env=POLITEPROXY_CONFIG=/etc/politeproxy/proxy.toml",
        *(f"--volume={path}:/etc/politeproxy/{path.name}:ro" for path in (settings, tmp_path / "site.pem")),
        network="host",
    )
    wait_until_healthy(proxy)
    run("docker", "cp", f"{proxy}:/shared/ca-bundle.pem", tmp_path)

    with socket.create_server(("127.0.0.1", 0)) as site, ThreadPoolExecutor() as pool:
        site.settimeout(30)
        curl = f"curl -sS -m 60 -x http://127.0.0.1:{listen} --cacert ca-bundle.pem https://127.0.0.1:{site.getsockname()[1]}"
        body = pool.submit(run, *curl.split(), "--noproxy", "", cwd=tmp_path)
        with tls.wrap_socket(site.accept()[0], server_side=True) as connection:
            assert connection.recv(65536).startswith(b"GET / ")
            stopped = pool.submit(run, "docker", "stop", "--time=30", proxy)
            eventually(lambda: attempt("docker", "exec", proxy, "politeproxy", "health").returncode == 1)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage")
            assert body.result() == "page"
        stopped.result()
    assert wait(proxy) == 0


def test_a_new_container_finds_the_ca_and_a_pause_in_the_volume(docker, image):
    state = f"--volume={docker.volume()}:/var/lib/politeproxy"

    def start(*flags):
        port = free_port()
        flags += (ALLOW, "--env=POLITEPROXY_ACCESS__ADMIN_TOKEN=secret", f"--publish=127.0.0.1:{port}:4291")
        proxy = docker.start(image, *flags, network="bridge")
        wait_until_healthy(proxy)
        return proxy, port

    def paused(port):
        return [host["host"] for host in json.loads(http(port, "/api/hosts")) if host["state"] == "paused"]

    first, port = start(state)
    ca = http(port, "/ca.pem")
    run("docker", "exec", first, "politeproxy", "pause", "shop.test", "--for", "1h")
    run("docker", "stop", first)

    _, port = start(state)
    assert (http(port, "/ca.pem"), paused(port)) == (ca, ["shop.test"])
    _, port = start()
    assert http(port, "/ca.pem") != ca
    assert paused(port) == []
