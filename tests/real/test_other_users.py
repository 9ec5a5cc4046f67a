"""Another user of the machine, who is nobody. These tests need root, or sudo."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from lab import BINARY, Nginx, Politeproxy, Tinyproxy, eventually, free_port, is_listening, program

FAST = "[defaults]\nstart_rate = 100\nmax_rate = 100\nmax_attempts = 1\n"


def as_user(uid, *command):
    sudo = [] if os.geteuid() == 0 else [program("sudo")]
    return [*sudo, program("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *map(str, command)]


def nobodys_curl(*words):
    command = as_user(65534, program("curl"), "-qs", "-m", "20", "-w", " %{http_code}", *words)
    return subprocess.run(command, capture_output=True, text=True, env={}).stdout


@pytest.fixture
def common(lab):
    """A folder that every user can write, with the binary in it."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    shutil.copy(BINARY, folder / "politeproxy")
    yield folder
    lab.stop()
    subprocess.run(as_user(0, "rm", "-r", folder), check=True)


class NobodysDaemon:
    def __init__(self, lab, common, settings):
        self.port, admin_port = free_port(), free_port()
        self.admin = f"127.0.0.1:{admin_port}"
        self.state = common / "nobody"
        (common / "settings.toml").write_text(FAST + settings)
        flags = ["--config", common / "settings.toml", "--state-dir", self.state, "--admin", self.admin]
        command = as_user(65534, common / "politeproxy", "serve", *flags, "--listen", f"127.0.0.1:{self.port}")
        lab.start("nobody", command, self.port)
        eventually(lambda: is_listening(admin_port))

    def hosts(self):
        return [host["host"] for host in json.loads(nobodys_curl(f"http://{self.admin}/api/hosts")[:-4])]

    def command(self, common, *words, **variables):
        """A third user's."""
        flags = ["--admin", self.admin, "--state-dir", common / "third"]
        settings = [f"{name}={value}" for name, value in variables.items()]
        command = as_user(54321, "/usr/bin/env", *settings, common / "politeproxy", *flags, *words)
        return subprocess.run(command, capture_output=True, text=True, env={}, timeout=60)


def test_another_user_is_served_but_cannot_read_urls_or_pause_a_crawl(lab):
    site, proxy = Nginx(lab, 100, burst=100), Politeproxy(lab, FAST)
    assert nobodys_curl("-x", proxy.url, site.url("http") + "/page") == "/page 200"
    for route in ("failed", "lost", "tail", "requests"):
        assert nobodys_curl(f"http://{proxy.admin}/api/{route}").endswith(" 403")
        assert proxy.get(f"/api/{route}")
    assert nobodys_curl("-X", "POST", f"http://{proxy.admin}/api/hosts/a.test/pause").endswith(" 403")
    for route in ("metrics", "healthz", "ca.pem"):
        assert nobodys_curl(f"http://{proxy.admin}/{route}").endswith(" 200")


@pytest.mark.parametrize(
    ("sharing", "status"),
    [("", "407"), ("[access]\nallow_clients = ['127.0.0.1']", "200"), ("[tls]\nexport_dir = 'shared'", "200")],
)
def test_a_daemon_spends_its_login_for_another_user_only_if_it_is_meant_to_be_shared(lab, sharing, status):
    site, paid = Nginx(lab, 100, burst=100), Tinyproxy(lab)
    proxy = Politeproxy(lab, f"upstream = '{paid.url}'\n{FAST}{sharing}")
    assert nobodys_curl("-x", proxy.url, site.url("http") + "/page").endswith(status)
    if status == "200":
        # nginx writes its log after it has answered.
        eventually(site.requests)
    assert bool(site.requests()) == (status == "200")


@pytest.mark.parametrize("is_private", [True, False])
def test_a_runs_port_serves_its_own_user_alone(lab, is_private):
    site = Nginx(lab, 100, burst=100)
    flags = ["--config", "/dev/null"] if is_private else ["--admin", Politeproxy(lab, FAST).admin]
    command = [
        BINARY,
        "run",
        *flags,
        "--state-dir",
        lab.folder / "state",
        "--",
        "/bin/sh",
        "-c",
        "echo $http_proxy; read x",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}) as run:
        refusal = nobodys_curl("-x", run.stdout.readline().strip(), site.url("http") + "/page")
    assert refusal.endswith(" 407") and "only the user who started" in refusal
    assert not site.requests()


def test_run_and_env_do_not_use_another_users_daemon(lab, common):
    site, theirs = Nginx(lab, 100, burst=100), NobodysDaemon(lab, common, "[access]\nadmin_token = 'theirs'")
    left_by_env = {"http_proxy": f"127.0.0.1:{theirs.port}", "SSL_CERT_FILE": theirs.state / "ca-bundle.pem"}
    for variables in ({}, {"POLITEPROXY_ACCESS__ADMIN_TOKEN": "mine"}, left_by_env):
        done = theirs.command(common, "run", program("curl"), "-qs", site.url("http") + "/page", **variables)
        assert done.stdout == "/page" and "belongs to another user" in done.stderr
        refused = theirs.command(common, "env", **variables)
        assert (refused.returncode, refused.stdout) == (1, "")
    assert theirs.hosts() == []


def test_run_does_not_go_direct_in_place_of_another_users_pools(lab, common):
    theirs = NobodysDaemon(lab, common, "pool = 'p'\n[[pools]]\nname = 'p'\nproxies = ['127.0.0.1:9']")
    done = theirs.command(common, "run", "/bin/echo", "ran")
    assert (done.returncode, done.stdout) == (1, "") and "pools" in done.stderr


@pytest.mark.parametrize(
    ("access", "variables"),
    [
        ("admin_token = 'shared'", {"POLITEPROXY_ACCESS__ADMIN_TOKEN": "shared"}),
        ("users = { me = 'shared' }", {"POLITEPROXY_ACCESS__USERS": "me:shared"}),
    ],
)
def test_run_uses_a_service_that_shares_a_secret(lab, common, access, variables):
    site, service = Nginx(lab, 100, burst=100), NobodysDaemon(lab, common, f"[access]\n{access}")
    words = ["run", "--report", common / "report", program("curl"), "-qs", site.url("http") + "/page"]
    done = service.command(common, *words, **variables)
    assert done.stdout == "/page" and "1 page in" in done.stderr, done.stderr
    assert service.hosts() == ["localhost"]


def test_the_admin_token_is_not_sent_to_whoever_holds_the_port(lab, common):
    port = free_port()
    listener = f"""
import socket
with socket.create_server(("127.0.0.1", {port})) as server:
    while True:
        with server.accept()[0] as client:
            print(client.recv(9999), flush=True)
"""
    lab.start("listener", as_user(65534, "/usr/bin/python3", "-c", listener), port)
    variables = {"POLITEPROXY_ACCESS__ADMIN_TOKEN": "hunter2"}
    subprocess.run([BINARY, "--admin", f"127.0.0.1:{port}", "pause", "a.test"], env=variables, timeout=60)
    heard = (lab.folder / "listener.out").read_text()
    assert "/pause" in heard and "hunter2" not in heard


def test_another_user_cannot_pass_the_scrapers_own_proxy_off_as_their_daemon(lab):
    site, own, port = Nginx(lab, 100, burst=100), Tinyproxy(lab), free_port()
    info = {"version": "0", "listen": own.url.rpartition("@")[2], "ca_bundle": "", "requests": 0, "pools": []}
    answer = json.dumps(info | {"default_pool": "direct", "default_exits": [], "system": [], "extra": []})
    mock = f"""
import http.server
class Admin(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write({answer.encode()!r})
http.server.ThreadingHTTPServer(("127.0.0.1", {port}), Admin).serve_forever()
"""
    lab.start("mock", as_user(65534, "/usr/bin/python3", "-c", mock), port)
    flags = ["--admin", f"127.0.0.1:{port}", "--state-dir", lab.folder / "state"]
    command = [BINARY, "run", *flags, program("curl"), "-qs", site.url("http") + "/page"]
    done = subprocess.run(command, env={"http_proxy": own.url}, capture_output=True, text=True, timeout=60)
    assert done.stdout == "/page", done.stderr
    assert "/page" in own.log.read_text()
