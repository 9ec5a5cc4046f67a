"""A limited site, and the command in a folder and an environment of its own."""

import ctypes
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import politeproxy._proxy
import trustme

BINARY = os.environ.get("PROXY_BINARY") or politeproxy._proxy.binary()
IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
PATIENCE = 120
LARGE_PAGE = bytes(range(256)) * 12_000


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


class Site(ThreadingHTTPServer):
    """Serves each page's own path under a token bucket. /large is large, and /pause asks for ten minutes."""

    request_queue_size = 64

    def __init__(self, rate, ca):
        super().__init__(("127.0.0.1", 0), Pages)
        self.rate, self.tokens, self.last = rate, 2, time.monotonic()
        self.lock = threading.Lock()
        self.visits = []
        self.url = f"{'https' if ca else 'http'}://127.0.0.1:{self.server_port}"
        if ca:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            ca.issue_cert("127.0.0.1").configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def server_bind(self):
        """The usual one looks its own name up."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def answer(self, path):
        if path == "/robots.txt":
            return 404, {}, b""
        with self.lock:
            now = time.monotonic()
            self.tokens, self.last = min(2, self.tokens + (now - self.last) * self.rate), now
            is_served = self.tokens >= 1 and path != "/pause"
            self.tokens -= is_served
            self.visits.append((now, 200 if is_served else 429))
        if not is_served:
            return 429, {"Retry-After": 600 if path == "/pause" else 1}, b""
        return 200, {}, LARGE_PAGE if path == "/large" else path.encode()

    def count(self, status):
        return sum(found == status for _, found in self.visits)


class Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        status, headers, body = self.server.answer(self.path)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Bench:
    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.state = folder / "José's $tate"
        self.ca = trustme.CA()
        self.ca.cert_pem.write_to_path(folder / "roots.pem")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not any(word in name.upper() for word in ("PROXY", "CERT", "CA_BUNDLE", "CAINFO"))
        }
        self.environment = inherited | {
            "POLITEPROXY_STATE_DIR": str(self.state),
            "POLITEPROXY_LISTEN": free_address(),
            "POLITEPROXY_ADMIN": free_address(),
            "POLITEPROXY_TLS__EXTRA_ROOTS": str(folder / "roots.pem"),
            # The site shares its cores with the test, which would pass for a site that feels the crawl.
            "POLITEPROXY_DEFAULTS__MAX_SHARE": "1",
        }
        self.started = 0

    def site(self, rate=1000, scheme="https"):
        site = self.cleanup.enter_context(Site(rate, self.ca if scheme == "https" else None))
        threading.Thread(target=site.serve_forever, daemon=True).start()
        self.cleanup.callback(site.shutdown)
        return site

    def start(self, *command, **options):
        """The process has a `log`, which gives all that it has printed."""
        self.started += 1
        log = self.folder / f"{self.started}.log"
        apart = {"creationflags": subprocess.CREATE_NO_WINDOW} if IS_WINDOWS else {"start_new_session": True}
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, cwd=self.folder, env=self.environment, **streams | apart | options)
        process.log = lambda: log.read_text("utf-8", "replace")
        self.cleanup.callback(process.wait, PATIENCE)
        self.cleanup.callback(process.kill)
        return process

    def finish(self, *command, status=0):
        process = self.start(*command)
        assert process.wait(PATIENCE) == status, process.log()
        return process.log()

    def serve(self, *flags):
        daemon = self.start(BINARY, "serve", *flags)
        eventually(lambda: "ready" in daemon.log() or daemon.poll() is not None)
        assert daemon.poll() is None, daemon.log()
        return daemon

    def hosts(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.environment['POLITEPROXY_ADMIN']}/api/hosts") as reply:
            return json.load(reply)


def ask_to_stop(process):
    if not IS_WINDOWS:
        return process.send_signal(signal.SIGTERM)
    # Only a process of the same console can press Ctrl-C there.
    script = f"""
import ctypes
api = ctypes.windll.kernel32
api.FreeConsole()
assert api.AttachConsole({process.pid}) and api.SetConsoleCtrlHandler(None, True) and api.GenerateConsoleCtrlEvent(0, 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def scraper(site, paths, workers=8):
    """A command that fails unless it gets each page."""
    script = """
import sys, requests
from concurrent.futures import ThreadPoolExecutor
site, workers, *paths = sys.argv[1:]
pages = list(ThreadPoolExecutor(int(workers)).map(lambda path: requests.get(site + path).text, paths))
assert pages == paths, pages
"""
    return [sys.executable, "-c", script, site.url, str(workers), *paths]


def numbered(count, folder="page"):
    return [f"/{folder}/{number}" for number in range(count)]
