"""The proxies, each pinned to one core from its start, and what they use."""

import http.client
import json
import os
from contextlib import closing
from pathlib import Path

from lab import Failure, Lab, note, program
from origin import address, make_ca, nginx_command


class Proxy:
    name: str
    ca: Path

    def __init__(self, lab: Lab, port: int, command: list[str]) -> None:
        self.port = port
        pinned = [program("taskset"), "-c", str(lab.proxy_core), *command]
        self.process = lab.serve(f"{self.name}-{port}", pinned, port)

    def announce(self, what: str) -> None:
        note(f"{what}: {self.name} pid {self.process.pid}")

    def stats(self) -> dict[str, list[str]]:
        """The fields of /proc/PID/stat after the name, for the proxy and its helpers, which share a process group."""
        if self.process.poll() is not None:
            raise Failure(f"{self.name} stopped with status {self.process.returncode}")
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            except OSError:
                continue
            if int(fields[2]) == self.process.pid:
                found[pid] = fields
        return found

    def cpu_seconds(self) -> float:
        """User and system time, with that of threads and children that have ended."""
        return sum(int(ticks) for fields in self.stats().values() for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")

    def memory_mib(self, field: str = "VmRSS") -> float:
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self.stats())
        return sum(int(status.partition(f"{field}:")[2].split()[0]) for status in statuses) / 1024

    def reset_peak_memory(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")


class Politeproxy(Proxy):
    name = "politeproxy"

    def __init__(self, lab: Lab, concurrency: int = 1024, pool: str = "", cache: str = "off", state: str = "") -> None:
        """`pool` holds the keys of a pool that every request is to use. `state` is an earlier daemon's folder."""
        port, self.admin_port = next(lab.ports), next(lab.ports)
        state = state or f"state-{port}"
        self.ca = lab.folder / state / "ca.pem"
        settings = f"""
            listen = "127.0.0.1:{port}"
            admin = "127.0.0.1:{self.admin_port}"
            state_dir = "{state}"
            [defaults]
            start_rate = 1000000
            max_rate = 1000000
            start_concurrency = {concurrency}
            max_concurrency = {concurrency}
            max_queue = {2 * max(lab.options.depths) + lab.options.connections}
            cache = "{cache}"
            robots = "obey"
            pool = "{"exits" if pool else "direct"}"
            [tls]
            extra_roots = ["origin-ca.pem"]
        """
        if pool:
            settings += f'[[pools]]\nname = "exits"\n{pool}'
        super().__init__(lab, port, [str(lab.options.binary), "serve", "--config", lab.write(f"{port}.toml", settings)])

    def admin(self, path: str, method: str = "GET") -> tuple[http.client.HTTPMessage, bytes]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=30)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            if response.status >= 300:
                raise Failure(f"{method} {path} gave {response.status}")
            return response.headers, response.read()

    def queued(self, host: str) -> int:
        return int(json.loads(self.admin(f"/api/hosts/{host}")[1])["queued"])

    def known_hosts(self) -> int:
        return int(self.admin("/api/hosts?limit=1")[0]["X-Total-Count"])


class Nginx(Proxy):
    """Its upstream is fixed, because only then does it reuse connections."""

    name = "nginx"

    def __init__(self, lab: Lab) -> None:
        port = next(lab.ports)
        settings = f"""
            upstream site {{ server {address(0)}:80; keepalive 1024; keepalive_requests 1000000000; }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://site; proxy_http_version 1.1;
                    proxy_set_header Connection ""; proxy_set_header Host $host;
                }}
            }}
        """
        super().__init__(lab, port, nginx_command(lab, "nginx", settings))


class Haproxy(Proxy):
    name = "HAProxy"

    def __init__(self, lab: Lab) -> None:
        port = next(lab.ports)
        settings = f"""
            global
                nbthread 1
                maxconn 2048
            defaults
                mode http
                timeout client 10m
                timeout connect 5s
                timeout server 10m
            listen proxy
                bind 127.0.0.1:{port}
                http-reuse always
                server site {address(0)}:80
        """
        super().__init__(lab, port, [program("haproxy"), "-db", "-f", lab.write("haproxy.cfg", settings)])


class Squid(Proxy):
    name = "Squid"

    def __init__(self, lab: Lab, intercept: bool = False, cache_mib: int = 0) -> None:
        port = next(lab.ports)
        listener = f"http_port 127.0.0.1:{port}"
        if intercept:
            make_ca(lab, "squid-ca")
            self.ca = lab.folder / "squid-ca.pem"
            # The helper gets no database, so that certificates stay in memory, as politeproxy's do.
            listener += f""" ssl-bump tls-cert={self.ca} tls-key={lab.folder}/squid-ca.key \
                    generate-host-certificates=on dynamic_cert_mem_cache_size=16MB
                sslcrtd_program {program("security_file_certgen")}
                sslcrtd_children 1 startup=1
                tls_outgoing_options cafile={lab.folder}/origin-ca.pem
                acl first_step at_step SslBump1
                ssl_bump peek first_step
                ssl_bump bump all
            """
        settings = f"""
            {listener}
            http_access allow all
            {f"cache_dir ufs {lab.folder}/squid-{port} {cache_mib} 16 256" if cache_mib else "cache deny all"}
            cache_mem 0
            access_log none
            cache_log /dev/null
            pid_filename none
            netdb_filename none
            client_db off
            via off
            forwarded_for transparent
            max_filedescriptors 4096
            pinger_enable off
            dns_nameservers 127.0.0.1
            visible_hostname squid.invalid
            shutdown_lifetime 0 seconds
        """
        # The service name keeps its shared memory apart from any other Squid's.
        flags = ["-N", "-d", "0", "-n", f"bench{os.getpid()}p{port}", "-f", lab.write(f"squid-{port}.conf", settings)]
        if cache_mib:
            lab.run("squid", [*flags, "-z"])
        super().__init__(lab, port, [program("squid"), *flags])
