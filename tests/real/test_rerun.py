"""Real scrapers that are run again, and real readers of what they archived."""

import contextlib
import gzip
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest
from lab import BINARY, ROOT, Nginx, Politeproxy, eventually, free_port, program
from test_other_users import nobodys_curl
from warcio.archiveiterator import ArchiveIterator

PAGES = 60
LARGE = os.urandom(1 << 10).hex().encode() * 1500
# Any other host goes to an exit that nothing listens at.
SETTINGS = """
    upstream = "127.0.0.1:1"
    hosts = [{ match = ["127.0.0.1", "localhost"], pool = "direct" }]
    [defaults]
    start_rate = 20
    max_rate = 20
"""
SPIDER = """
import sys
from scrapy import Spider
from scrapy.crawler import CrawlerProcess
from scrapy.downloadermiddlewares import cookies
from tldextract import TLDExtract

# Scrapy's own would download the list of public suffixes.
assert isinstance(cookies._split_domain, TLDExtract)
cookies._split_domain = TLDExtract(suffix_list_urls=(), cache_dir=None)

class Shop(Spider):
    name = "shop"

    def parse(self, response):
        print(response.url, response.css("p::text").get(), flush=True)
        yield from response.follow_all(css="a")

process = CrawlerProcess({"LOG_LEVEL": "ERROR", "DOWNLOAD_DELAY": 0, "ROBOTSTXT_OBEY": True})
process.crawl(Shop, start_urls=sys.argv[1:])
process.start()
"""
TWO_SESSIONS = """
import sys, urllib.request as u
browsers = [u.build_opener(u.HTTPCookieProcessor()) for _ in range(2)]
for path in ("/", "/page/1"):
    for browser in browsers:
        browser.open(sys.argv[1] + path).read()
print(*(browser.open(sys.argv[1] + "/page/2").read().decode()[:8] for browser in browsers))
"""


class Shop(BaseHTTPRequestHandler):
    """Its front page starts a session, which each other page needs and names."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append(self.path)
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        cookie, links = self.headers["Cookie"], "".join(f'<a href="/page/{n}"></a>' for n in range(PAGES))
        if self.path == "/":
            self.reply(200, links.encode(), ("Set-Cookie", f"sid={next(self.server.sessions)}-hunter2; Path=/"))
        elif self.path.startswith("/page/"):
            self.reply(200 if cookie else 403, f"<p>{cookie and cookie[:5]}</p>".encode())
        elif self.path == "/zipped":
            body = gzip.compress(b"unzipped")
            self.wfile.write(b"HTTP/1.1 200 Fine\r\ncontent-ENCODING:gzip\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
        elif self.path == "/cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
            self.close_connection = True
        elif self.path == "/busy" and self.server.seen.count("/busy") == 1:
            self.reply(429, b"later", ("Retry-After", "1"))
        else:
            self.reply(404 if self.path == "/robots.txt" else 200, LARGE if self.path == "/large" else b"<p>page</p>")

    do_POST = do_GET

    def reply(self, status, body, *fields):
        self.send_response(status)
        for name, value in (("Content-Type", "text/html"), ("Content-Length", len(body)), *fields):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def shop():
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        server.seen, server.sessions, server.url = [], count(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def running(lab, flags, scraper, settings=SETTINGS):
    """A whole `run`, which is killed with its scraper if it has not ended."""
    command = [
        BINARY,
        "run",
        "--config",
        lab.write("run.toml", settings),
        "--state-dir",
        "state",
        *flags,
        "--",
        *scraper,
    ]
    options = {"cwd": lab.folder, "env": {"PATH": os.environ["PATH"]}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def output_of(*arguments):
    with running(*arguments) as process:
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0
        return output


def records(path):
    """Each record, with its body as a client would read it. The digests are checked first."""
    subprocess.run([program("warcio"), "check", path], check=True)
    with path.open("rb") as file:
        return [(record, record.content_stream().read()) for record in ArchiveIterator(file, check_digests="raise")]


def responses(path):
    found = records(path)
    return [(r.rec_headers["WARC-Target-URI"], r, body) for r, body in found if r.rec_type == "response"]


def test_a_scrapy_crawl_that_is_killed_fetches_no_finished_page_twice_and_its_archive_holds_them(lab, shop):
    flags, spider = ["--cache", "6h", "--warc", "crawl.warc.gz"], [sys.executable, "-c", SPIDER, shop.url + "/"]
    with running(lab, flags, spider) as crawl:
        finished = [crawl.stdout.readline().split()[0] for _ in range(PAGES // 2)]
    assert len(shop.seen) < PAGES
    archive = (lab.folder / "crawl.warc.gz").read_bytes()

    pages = output_of(lab, flags, spider).splitlines()
    assert {page.split()[1] for page in pages} == {"None", "sid=0"} and len(pages) == PAGES + 1
    fetches = Counter(shop.url + path for path in shop.seen)
    assert {fetches[url] for url in [*finished, shop.url + "/robots.txt"]} == {1}

    assert (lab.folder / "crawl.warc.gz").read_bytes() == archive
    assert {url for url, _, _ in responses(lab.folder / "crawl.warc.gz")} >= set(finished)
    assert len(responses(lab.folder / "crawl-2.warc.gz")) <= PAGES // 2 + 1
    seen = len(shop.seen)
    assert sorted(output_of(lab, ["--offline"], spider).splitlines()) == sorted(pages) and len(shop.seen) == seen


def test_a_daemon_gives_a_scraper_that_is_run_again_its_own_sessions(lab, shop):
    proxy = Politeproxy(lab, SETTINGS + 'cache = "6h"')
    scraper = [sys.executable, "-c", TWO_SESSIONS, shop.url]
    command = [BINARY, "run", "--admin", proxy.admin, "--state-dir", lab.folder, "--", *scraper]
    for _ in range(3):
        assert subprocess.check_output(command, env=proxy.environment(), text=True) == "<p>sid=0 <p>sid=1\n"
    assert len(shop.seen) == 1 + 2 * 3


@pytest.mark.parametrize("ignored", ["", "'Cookie'"])
def test_no_stored_page_crosses_between_users_whatever_names_they_send(lab, shop, ignored):
    proxy = Politeproxy(lab, f"[defaults]\nstart_rate = 20\ncache = '6h'\ncache_ignore_headers = [{ignored}]")
    words = ["-i", "-x", proxy.url, "-U", "me:", "-H", "Politeproxy-Session: mine", shop.url + "/"]
    for _ in range(2):
        assert "sid=0" in subprocess.check_output([program("curl"), "-qs", *words], env={}, text=True)
        assert "sid=1" in nobodys_curl(*words)
    assert shop.seen.count("/") == 2


def test_an_archive_holds_each_attempt_as_the_site_sent_it_and_no_credential(lab, shop):
    script = f"""
        curl -s -o /dev/null -H 'Authorization: Bearer hunter2' -H 'X-Api-Key: hunter2' '{shop.url}/a?token=hunter2&n=1'
        curl -s -o /dev/null -d 'user=me&password=hunter2' {shop.url}/form
        curl -s -o /dev/null -H 'Content-Type: application/json' -d '{{"secret": "hunter2"}}' {shop.url}/json
        curl -s -o /dev/null -I {shop.url}/head
        for path in / /page/1 /zipped /large /busy /cut; do curl -s -o /dev/null -b jar -c jar {shop.url}$path; done
        true
    """
    output_of(lab, ["--warc", "a.warc.gz"], ["sh", "-c", script])
    path = lab.folder / "a.warc.gz"
    text = gzip.decompress(path.read_bytes())
    assert b"hunter2" not in text and b"Politeproxy-" not in text and path.stat().st_mode & 0o077 == 0
    assert b"HTTP/1.1 200 Fine\r\ncontent-ENCODING:gzip\r\n" in text and b"user=me" not in text

    found = [(url.removeprefix(shop.url), record, body) for url, record, body in responses(path)]
    bodies = {url: body for url, _, body in found}
    assert (bodies["/zipped"], bodies["/large"], bodies["/cut"]) == (b"unzipped", LARGE, b"half")
    assert any(re.fullmatch(r"/a\?token=REDACTED-[0-9a-f]{16}&n=1", url) for url in bodies) and "/robots.txt" in bodies
    assert {record.rec_headers["WARC-IP-Address"] for _, record, _ in found} == {"127.0.0.1"}
    assert [record.http_headers.get_statuscode() for url, record, _ in found if url == "/busy"] == ["429", "200"]
    assert [url for url, record, _ in found if record.rec_headers["WARC-Truncated"]] == ["/cut"]
    kinds = Counter((record.rec_headers.protocol, record.rec_type) for record, _ in records(path))
    assert kinds == {
        ("WARC/1.1", "warcinfo"): 1,
        ("WARC/1.1", "request"): len(found),
        ("WARC/1.1", "response"): len(found),
    }


def test_pywb_replays_an_archived_page(lab):
    site = Nginx(lab, 100, 100, {"index.html": "<p>as it was</p>"})
    url = site.url("https") + "/index.html?session=2021&f[]=a|b"
    settings = f'{SETTINGS}[tls]\nextra_roots = ["{site.certificate}"]'
    output_of(lab, ["--warc", "a.warc.gz"], [program("curl"), "-sg", url], settings)
    (lab.folder / "www/index.html").unlink()

    # pywb pins old packages, so it has an environment of its own.
    tools, port = ROOT / "target/pywb/bin", free_port()
    for words in (["init", "crawl"], ["add", "crawl", "a.warc.gz"]):
        subprocess.run([tools / "wb-manager", *words], cwd=lab.folder, check=True)
    lab.start("pywb", [tools / "wayback", "--bind", "127.0.0.1", "--port", str(port)], port)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert eventually(lambda: opener.open(f"http://127.0.0.1:{port}/crawl/2id_/{url}").read()) == b"<p>as it was</p>"
