"""A shop whose filters combine without end, with a calendar that has no end either."""

import calendar
import datetime
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

ITEMS = 40
PER_PAGE = 10
FILTERS = {"brand": "acme bolt core dune", "colour": "red green blue black", "size": "s m l xl", "fit": "slim wide"}


def shop(query):
    terms = parse_qsl(query)
    chosen = [term for term in terms if term[0] != "page"]
    page = int(dict(terms).get("page", 1))
    links = [f"/item/{n}" for n in range((page - 1) * PER_PAGE, page * PER_PAGE)]
    if page * PER_PAGE < ITEMS:
        links.append("/shop?" + urlencode([*chosen, ("page", page + 1)]))
    offered = [(name, value) for name, values in FILTERS.items() for value in values.split()]
    return links + ["/shop?" + urlencode(sorted([*chosen, term])) for term in offered if term not in chosen]


def month(year, number):
    first = datetime.date(year, number, 1)
    around = (first - datetime.timedelta(1), first + datetime.timedelta(calendar.monthrange(year, number)[1]))
    return [f"/events/{day.year}/{day.month:02}/" for day in around]


def links_of(url):
    match url.path.strip("/").split("/"):
        case [""]:
            return ["/shop", datetime.datetime.now(datetime.UTC).strftime("/events/%Y/%m/")]
        case ["shop"]:
            return shop(url.query)
        case ["events", year, number]:
            return month(int(year), int(number))
        case ["item", _]:
            return ["/"]
    return None


class TrapSite:
    def __init__(self, lab):
        self.paths = paths = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                paths.append(self.path)
                links = links_of(urlsplit(self.path))
                anchors = "".join(f'<a href="{link.replace("&", "&amp;")}">link</a>' for link in links or [])
                body = f"<html><h1>{self.path}</h1>{anchors}</html>".encode()
                self.send_response_only(404 if links is None else 200)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        class Server(ThreadingHTTPServer):
            def handle_error(self, request, address):
                """An interrupted crawl resets its connections."""

            def server_bind(self):
                """The usual one looks the address's name up."""
                TCPServer.server_bind(self)
                self.server_port = self.server_address[1]

        server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.cleanup.callback(server.server_close)
        lab.cleanup.callback(server.shutdown)
