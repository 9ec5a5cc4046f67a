"""The site: one nginx that answers on all of 127.0.0.0/8."""

import http.client
import ipaddress
from contextlib import closing

from lab import Lab, program

PATH = "/articles/2024/page.html"
PAGE = b"<!doctype html><title>Page</title><p>".ljust(1023, b"x") + b"\n"
# A page of 50 KiB, under any number.
LARGE_PATH = "/pages/%d"
LARGE_PAGE = PAGE * 50
USER_AGENT = "benchbot/1.0"
FORBIDDEN = "/admin/ /cart /checkout/ /account/ /login /search /api/ /cgi-bin/ /tmp/ /*?sort= /*?session= /*.pdf$"
# The last rule and the sitemap name the host, so that hosts cannot share one copy.
ROBOTS = (
    "User-agent: BadBot\nDisallow: /\n\nUser-agent: *\nAllow: /search/about\nAllow: /api/docs/\n"
    + "".join(f"Disallow: {path}\n" for path in FORBIDDEN.replace("$", "${dollar}").split())
    + "Disallow: /articles/*/print\nDisallow: /drafts/$host/\n\nSitemap: http://$host/sitemap.xml\n"
)
FIRST_HOST = ipaddress.IPv4Address("127.1.0.1")


def address(index: int) -> str:
    return str(FIRST_HOST + index)


def nginx_command(lab: Lab, name: str, settings: str) -> list[str]:
    """One worker that logs nothing and keeps connections for as long as its peers do."""
    temp_paths = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    text = f"""
        daemon off; master_process off; pid {name}.pid; error_log stderr error;
        events {{ worker_connections {16384 if name == "origin" else 4096}; }}
        http {{
            {temp_paths}
            access_log off; keepalive_requests 1000000000; keepalive_timeout 10m;
            {settings}
        }}
    """
    return [program("nginx"), "-e", "stderr", "-p", str(lab.folder), "-c", lab.write(f"{name}.conf", text)]


def make_ca(lab: Lab, name: str) -> None:
    """Writes NAME.pem and NAME.key. All keys are P-256, as politeproxy's own are."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext keyUsage=keyCertSign"
    lab.run("openssl", f"req -x509 {key} -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem".split())


class Origin:
    """Serves HTTP/1.1 on port 80, and on 443 for the first `tls_hosts` addresses."""

    def __init__(self, lab: Lab, tls_hosts: int = 0) -> None:
        self.root = lab.folder / "www"
        page = self.root / PATH[1:]
        page.parent.mkdir(parents=True)
        page.write_bytes(PAGE)
        (self.root / "large.html").write_bytes(LARGE_PAGE)
        make_ca(lab, "origin-ca")
        lab.run("openssl", "ecparam -name prime256v1 -genkey -out site.key".split())
        site = f'location = /robots.txt {{ default_type text/plain; return 200 "{ROBOTS}"; }}'
        site += "location /pages/ { expires 1h; try_files /large.html =404; }"
        servers = f"server {{ listen 80 backlog=4096; {site} location = /status {{ stub_status; }} }}"
        # A certificate each, because Squid would forge a shared one only once.
        for host in map(address, range(tls_hosts)):
            request = f"req -x509 -key site.key -CA origin-ca.pem -CAkey origin-ca.key -days 2 -subj /CN={host}"
            extensions = f"-addext subjectAltName=IP:{host} -addext basicConstraints=CA:FALSE"
            lab.run("openssl", f"{request} {extensions} -out {host}.pem".split())
            servers += f"server {{ listen {host}:443 ssl; ssl_certificate {host}.pem; {site} }}\n"
        settings = f"""
            root www; default_type text/html; open_file_cache max=16;
            ssl_protocols TLSv1.3; ssl_certificate_key site.key;
            geo $dollar {{ default "$"; }}
            {servers}
        """
        lab.serve("origin", nginx_command(lab, "origin", settings), 80)
        self.polls = 0

    def counts(self) -> tuple[int, int]:
        """The connections and requests so far, without those made to ask."""
        with closing(http.client.HTTPConnection("127.0.0.1", timeout=30)) as connection:
            connection.request("GET", "/status")
            connections, _, requests = map(int, connection.getresponse().read().splitlines()[2].split())
        self.polls += 1
        return connections - self.polls, requests - self.polls
