"""A state directory on a small disk and on a read-only one, and an archive of a large download."""

import gzip
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from lab import BINARY, Politeproxy, program

SETTINGS = "[defaults]\nstart_rate = 500\nmax_rate = 500\nrobots = 'ignore'\nmax_attempts = 1\nmax_wait = 1\n"
MEBIBYTE, LARGE_MEBIBYTES = os.urandom(1 << 20), 48


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        pieces = [MEBIBYTE] * LARGE_MEBIBYTES if self.path == "/large" else [MEBIBYTE[:30_000]]
        self.send_response(429 if self.path == "/limit" else 200)
        if self.path == "/limit":
            self.send_header("Retry-After", "600")
        self.send_header("Content-Length", str(sum(map(len, pieces))))
        self.end_headers()
        self.wfile.writelines(pieces)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def on_a_disk(lab, size, script):
    """In `script`, `run` is politeproxy's, with its state on the disk `disk`."""
    lab.write("run.toml", SETTINGS)
    start = f"""
        mkdir disk && mount -t tmpfs -o size={size} none disk
        run() {{ {BINARY} run --config run.toml --state-dir disk/state "$@"; }}
    """
    command = [program("unshare"), "--user", "--map-root-user", "--mount", "sh", "-ec", start + script]
    subprocess.run(command, cwd=lab.folder, env={"PATH": os.environ["PATH"]}, check=True, timeout=120)


@pytest.mark.parametrize("flag", ["--cache 6h", "--warc disk/a.warc.gz"])
def test_copies_of_pages_leave_room_to_save_a_pause(lab, site, flag):
    script = f"""
        run {flag} -- curl -s '{site.url}/[1-200]' {site.url}/limit >/dev/null
        run -- curl -s {site.url}/early >/dev/null
    """
    on_a_disk(lab, "4m", script)
    assert site.seen[-2:] == ["/200", "/limit"]


def test_offline_reads_a_read_only_volume(lab, site):
    script = f"""
        run --cache 6h -- curl -sf {site.url}/1 -o first
        {BINARY} cache stats --state-dir disk/state
        mount -o remount,ro disk
        run --offline -- curl -sf {site.url}/1 -o second
        {BINARY} cache stats --state-dir disk/state
    """
    on_a_disk(lab, "64m", script)
    assert (lab.folder / "second").read_bytes() == MEBIBYTE[:30_000] and site.seen == ["/1"]


def test_a_large_body_holds_up_no_other_and_is_archived_whole_by_the_end(lab, site):
    proxy = Politeproxy(lab, f"warc = '{lab.folder}/a.warc.gz'\n{SETTINGS}")
    for path in ("/large", "/small"):
        subprocess.run([program("curl"), "-sf", "-o", os.devnull, "-x", proxy.url, site.url + path], check=True)
    lab.stop()
    text = gzip.decompress((lab.folder / "a.warc.gz").read_bytes())
    assert text.count(MEBIBYTE) == LARGE_MEBIBYTES
    # Compressing the large one takes seconds.
    assert text.index(b"/small") < text.index(b"/large")
