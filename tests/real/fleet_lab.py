"""A real redis-server, a line to it that can be slowed or cut, a scripted site, and steady load."""

import contextlib
import http.client
import json
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from lab import Politeproxy, eventually, free_port, program


class Redis:
    def __init__(self, lab, *flags):
        self.lab, self.flags, self.port = lab, flags, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self.flags]
        self.process = self.lab.start(f"redis-{self.port}", command, self.port)

    def __call__(self, *words):
        command = [program("redis-cli"), "-p", str(self.port), "--raw", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.strip()


class Line:
    """Relays to Redis, `delay` late. While it is cut, connections stay open and nothing passes."""

    def __init__(self, lab, redis):
        self.delay, self.is_whole = 0, threading.Event()
        self.is_whole.set()
        server = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{server.getsockname()[1]}"
        lab.cleanup.callback(server.shutdown, socket.SHUT_RDWR)
        lab.cleanup.callback(self.is_whole.set)
        threading.Thread(target=self.accept, args=(server, redis.port), daemon=True).start()

    def accept(self, server, port):
        with server, contextlib.suppress(OSError):
            while True:
                near, far = server.accept()[0], socket.socket()
                if far.connect_ex(("127.0.0.1", port)):
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                time.sleep(self.delay)
                self.is_whole.wait()
                sink.sendall(data)
        self.is_whole.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Site:
    """`script` is given each path, and may give a status and headers in place of a plain 200."""

    def __init__(self, lab, script=lambda path: None, latency=0, host="127.0.0.1"):
        self.visits, self.at_once, self.most_at_once = [], 0, 0
        site, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                with lock:
                    site.visits.append((time.monotonic(), self.path))
                    site.at_once += 1
                    site.most_at_once = max(site.most_at_once, site.at_once)
                time.sleep(latency)
                status, headers = script(self.path) or (200, {})
                with lock:
                    site.at_once -= 1
                self.send_response_only(status)
                for name, value in (headers | {"Content-Length": "0"}).items():
                    self.send_header(name, value)
                self.end_headers()

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, request, address):
                """A killed proxy resets its connections."""

            def server_bind(self):
                """The usual one looks the address's name up."""
                TCPServer.server_bind(self)
                self.server_port = self.server_address[1]

        server = Server((host, 0), Handler)
        self.url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.cleanup.callback(server.server_close)
        lab.cleanup.callback(server.shutdown)

    def rate(self, seconds, start="/"):
        """Watches for this long, and gives the requests a second whose paths start so."""
        began = time.monotonic()
        time.sleep(seconds)
        return sum(began <= at < began + seconds and path.startswith(start) for at, path in self.visits[:]) / seconds

    def most_within(self, seconds):
        times, first, most = [at for at, _ in self.visits[:]], 0, 0
        for last, at in enumerate(times):
            while at - times[first] >= seconds:
                first += 1
            most = max(most, last - first + 1)
        return most


class Instance(Politeproxy):
    def __init__(self, lab, url, defaults="", more=""):
        defaults = f"[defaults]\nrobots = 'ignore'\ncache = 'off'\n{defaults}\n"
        super().__init__(lab, f"{defaults}[fleet]\nredis_url = '{url}'\n{more}")
        self.lab, self.process = lab, lab.processes[-1]

    def fleet(self):
        return json.loads(self.get("/api/fleet"))

    def host(self):
        return json.loads(self.get("/api/hosts/127.0.0.1"))

    def post(self, path):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{self.admin}{path}", b"").close()

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)

    def ask(self, url, max_wait=30):
        """The status, and the reason if the proxy made the response."""
        with contextlib.closing(self.connect()) as connection:
            connection.request("GET", url, headers={"Politeproxy-Max-Wait": str(max_wait)})
            response = connection.getresponse()
            return response.status, response.getheader("Politeproxy-Reason")

    def crawl(self, url, workers=4):
        """Asks for `url` again and again until the test ends. Gives the list that statuses and errors are added to."""
        outcomes, has_ended = [], threading.Event()
        self.lab.cleanup.callback(has_ended.set)

        def work():
            with contextlib.closing(self.connect()) as connection:
                try:
                    while not has_ended.is_set():
                        connection.request("GET", url)
                        with connection.getresponse() as response:
                            response.read()
                        outcomes.append(response.status)
                except (OSError, http.client.HTTPException) as error:
                    outcomes.append(error)

        for _ in range(workers):
            threading.Thread(target=work, daemon=True).start()
        return outcomes


def joined(*instances):
    eventually(lambda: all(one.fleet()["connected"] == len(instances) for one in instances))
    return instances


def fleet_of(lab, redis, size, defaults="", more=""):
    return joined(*(Instance(lab, redis.url, defaults, more) for _ in range(size)))


def fixed(rate, window=8):
    return f"start_rate = {rate}\nmax_rate = {rate}\nstart_concurrency = {window}\nmax_concurrency = {window}\n"
