"""Starts real programs on loopback. One that is missing fails the test; nothing is skipped."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("PROXY_BINARY", str(ROOT / "target/debug/politeproxy"))
SEARCH_PATH = os.environ["PATH"] + ":/usr/sbin"
NGINX_TEMP_PATHS = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
# Tests run in several processes. Each has its own ports, below those that the system gives to outgoing connections.
PORTS_PER_WORKER = 1000
FIRST_PORT = 12_000 + PORTS_PER_WORKER * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
PORTS = cycle(range(FIRST_PORT, FIRST_PORT + PORTS_PER_WORKER))


def program(name):
    path = shutil.which(name, path=SEARCH_PATH)
    assert path, f"{name} is not installed; .ci/run installs it"
    return path


def free_port():
    for port in islice(PORTS, PORTS_PER_WORKER):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Lab:
    """The processes of one test, and their files."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.cleanup = ExitStack()

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        return path

    def start(self, name, command, port=None):
        with (self.folder / f"{name}.out").open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self.folder, env={})
        self.processes.append(process)
        if port:
            eventually(lambda: is_listening(port))
        return process

    def stop(self):
        self.cleanup.close()
        for process in reversed(self.processes):
            process.terminate()
            process.wait(40)


def python_environment(lab):
    """For a Python that has the package and the binary under test, and finds no daemon or state of this machine's."""
    is_installed = (Path(sys.executable).parent / "politeproxy").exists()
    return ({} if is_installed else {"PYTHONPATH": str(ROOT / "python")}) | {
        "PATH": f"{Path(BINARY).parent}:{Path(sys.executable).parent}:/usr/bin:/bin",
        "HOME": str(lab.folder),
        "POLITEPROXY_ADMIN": f"127.0.0.1:{free_port()}",
    }


def certify(lab):
    """Makes site.pem and site.key, for localhost and 127.0.0.1."""
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=site -keyout site.key -out site.pem"
    names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([program("openssl"), *request.split(), *names], cwd=lab.folder, check=True, capture_output=True)


def hung_lookups(folder):
    """Builds a library for LD_PRELOAD, under which every name lookup hangs."""
    library, source = folder / "hung_lookups.so", Path(__file__).with_name("hung_lookups.c")
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class Nginx:
    """Serves each page's own path as its body, over HTTP and HTTPS, under one `limit_req`. Or it serves `files`."""

    def __init__(self, lab, rate, burst, files=None, refusal=429):
        self.ports = {"http": free_port(), "https": free_port()}
        self.certificate, self.log = lab.folder / "site.pem", lab.folder / "access.log"
        certify(lab)
        (lab.folder / "www").mkdir()
        for name, text in (files or {}).items():
            lab.write(f"www/{name}", text)
        settings = f"""
            daemon off; master_process off; user root; pid nginx.pid; error_log stderr crit;
            events {{}}
            http {{
                {NGINX_TEMP_PATHS}
                types {{ video/mp4 mp4; }}
                log_format plain '$msec $status $request_uri';
                access_log {self.log} plain;
                limit_req_zone $server_name zone=site:1m rate={rate}r/s;
                limit_req_status {refusal};
                server {{
                    server_name site;
                    listen 127.0.0.1:{self.ports["http"]};
                    listen 127.0.0.1:{self.ports["https"]} ssl;
                    ssl_certificate site.pem;
                    ssl_certificate_key site.key;
                    # `return` would answer before `limit_req` has run.
                    location / {{
                        limit_req zone=site burst={burst} nodelay;
                        root www; default_type text/html; try_files $uri @page;
                    }}
                    location @page {{ return 200 $request_uri; }}
                }}
            }}
        """
        command = [program("nginx"), "-e", "stderr", "-p", lab.folder, "-c", lab.write("nginx.conf", settings)]
        lab.start("nginx", command, self.ports["https"])

    def url(self, scheme):
        return f"{scheme}://localhost:{self.ports[scheme]}"

    def requests(self):
        """The time, status and path of each request in nginx's own log."""
        return [(float(at), status, path) for at, status, path in map(str.split, self.log.read_text().splitlines())]


class Haproxy:
    """Allows `quota` requests in `seconds` by `http_req_rate`, which counts refused requests too."""

    def __init__(self, lab, quota, seconds):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = f"""
            defaults
                mode http
                timeout client 60s
                timeout connect 5s
                timeout server 60s
            frontend site
                bind 127.0.0.1:{port}
                stick-table type ip size 10 expire 10m store http_req_rate({seconds}s)
                http-request track-sc0 src
                http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {quota} }}
                http-request return status 200 content-type text/plain lf-string %[path]
        """
        lab.start(
            f"haproxy-{port}",
            [program("haproxy"), "-db", "-f", lab.write(f"{port}.cfg", settings.rstrip() + "\n")],
            port,
        )


class FlaskLimiter:
    """Serves each page's own path under `limit`, with the quota and a Retry-After on every response."""

    def __init__(self, lab, limit):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        application = f"""
import flask, flask_limiter
app = flask.Flask("site")
limiter = flask_limiter.Limiter(lambda: "all", app=app, application_limits=["{limit}"], headers_enabled=True)
app.add_url_rule("/<int:number>", "page", lambda number: flask.request.path)
app.run("127.0.0.1", {port})
"""
        lab.start(f"flask-{port}", [sys.executable, "-c", application], port)


class ModEvasive:
    """Apache, which answers over `rate` requests in a second with 403 until it has been left alone for `seconds`."""

    def __init__(self, lab, rate, seconds):
        port = free_port()
        self.url, self.log = f"http://127.0.0.1:{port}", lab.folder / "apache.log"
        modules = Path("/usr/lib/apache2/modules")
        places = [folder / "mod_evasive20.so" for folder in (ROOT / f"target/mod-evasive{modules}", modules)]
        found = [place for place in places if place.exists()]
        assert found, "mod_evasive is not installed; .ci/run installs it"
        # Apache will not serve as root, and no other user can enter the test's folder. So pages need no file.
        user = "User nobody\nGroup nogroup" if os.geteuid() == 0 else ""
        settings = f"""
            ServerName site
            Listen 127.0.0.1:{port}
            {user}
            PidFile apache.pid
            DefaultRuntimeDir .
            ErrorLog apache-errors.log
            CustomLog {self.log} "%>s"
            LoadModule mpm_event_module {modules}/mod_mpm_event.so
            LoadModule authz_core_module {modules}/mod_authz_core.so
            LoadModule status_module {modules}/mod_status.so
            LoadModule evasive20_module {found[0]}
            <Location /pages>
                SetHandler server-status
            </Location>
            DocumentRoot /usr/lib/apache2
            # Each process counts by itself, so there is only one.
            ServerLimit 1
            StartServers 1
            ThreadsPerChild 25
            MaxRequestWorkers 25
            DOSSiteCount {rate}
            DOSSiteInterval 1
            DOSPageCount 1000
            DOSBlockingPeriod {seconds}
            DOSLogDir {lab.folder}
        """
        command = [program("apache2"), "-DNO_DETACH", "-d", lab.folder, "-f", lab.write("apache.conf", settings)]
        lab.start("apache", command, port)

    def statuses(self):
        return self.log.read_text().split()


class Tinyproxy:
    def __init__(self, lab):
        port = free_port()
        self.url, self.log = f"http://user:secret@127.0.0.1:{port}", lab.folder / f"tinyproxy-{port}.out"
        settings = (
            f"Port {port}\nListen 127.0.0.1\nBasicAuth user secret\nLogLevel Connect\nTimeout 60\nMaxClients 200\n"
        )
        command = [program("tinyproxy"), "-d", "-c", lab.write(f"tinyproxy-{port}.conf", settings)]
        self.process = lab.start(f"tinyproxy-{port}", command, port)


class Squid:
    """Listens on `count` ports, each of which is an exit."""

    def __init__(self, lab, count=1):
        ports = sorted({free_port() for _ in range(2 * count)})[:count]
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.url = self.urls[0]
        settings = "".join(f"http_port 127.0.0.1:{port}\n" for port in ports) + (
            "http_access allow localhost\ncache deny all\naccess_log none\ncache_log /dev/null\npid_filename none\n"
            "pinger_enable off\nshutdown_lifetime 0 seconds\n"
            "visible_hostname squid.invalid\ndns_nameservers 127.0.0.1\n"
        )
        command = [program("squid"), "-N", "-n", f"s{ports[0]}", "-f", lab.write(f"squid-{ports[0]}.conf", settings)]
        self.process = lab.start(f"squid-{ports[0]}", command, ports[-1])


class Microsocks:
    def __init__(self, lab):
        port = free_port()
        self.url = f"socks5h://user:s%40cret@127.0.0.1:{port}"
        command = [program("microsocks"), "-i", "127.0.0.1", "-p", str(port), "-u", "user", "-P", "s@cret"]
        self.process = lab.start(f"microsocks-{port}", command, port)


class Politeproxy:
    def __init__(self, lab, settings):
        name = f"politeproxy-{len(lab.processes)}"
        flags = f"--listen 127.0.0.1:0 --admin 127.0.0.1:0 --state-dir {lab.folder / name} --log-format json"
        lab.start(name, [BINARY, "serve", "--config", lab.write(f"{name}.toml", settings), *flags.split()])
        self.log = lab.folder / f"{name}.out"
        ready = eventually(lambda: [line for line in self.log.read_text().split("\n")[:-1] if '"ready"' in line])
        addresses = json.loads(ready[0])
        self.url, self.admin, self.bundle = f"http://{addresses['listen']}", addresses["admin"], addresses["ca_bundle"]

    def environment(self):
        """What the README tells a user to set."""
        proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"), self.url)
        return proxies | dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), self.bundle)

    def get(self, path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{self.admin}{path}") as reply:
            return reply.read().decode()

    def exits(self):
        return json.loads(self.get("/api/pools"))[0]["exits"]

    def metric(self, name, label):
        """The values of a metric, by one of its labels. A counter that is still at zero is left out."""
        values = {}
        for line in self.get("/metrics").splitlines():
            if line.startswith(f"politeproxy_{name}{{"):
                key = line.split(f'{label}="')[1].split('"')[0]
                values[key] = values.get(key, 0) + int(line.split()[-1])
        return {key: value for key, value in values.items() if value or not name.endswith("_total")}
