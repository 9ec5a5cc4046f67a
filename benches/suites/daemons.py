"""Starts politeproxy cold, alone or as a fleet. Ports are the system's choice, so that runs can overlap."""

import http.client
import json
import socket
from contextlib import closing
from pathlib import Path
from typing import Any

from lab import Failure, Workspace, program, wait_until

# Above every site's limit, so that the limits must be learned.
LIFTED_CEILINGS = "[defaults]\nmax_rate = 200\nmax_concurrency = 64\n"


class Daemon:
    def __init__(self, workspace: Workspace, binary: Path, settings: str) -> None:
        self.workspace = workspace
        self.name = f"politeproxy-{len(workspace.processes)}"
        command = [str(binary), "serve", "--config", workspace.write(f"{self.name}.toml", settings)]
        command += ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--log-format", "json"]
        command += ["--state-dir", str(workspace.folder / self.name)]
        self.process = workspace.start(self.name, command)
        wait_until(lambda: bool(self.addresses()), f"{self.name} to listen")
        addresses = self.addresses()
        self.url = f"http://{addresses['listen']}"
        self.admin = addresses["admin"]

    def addresses(self) -> dict[str, str]:
        """Empty until the log says that it is ready."""
        self.check_running()
        whole_lines = self.workspace.output(self.name).split("\n")[:-1]
        for line in whole_lines:
            if '"ready"' in line:
                return dict(json.loads(line))
        return {}

    def check_running(self) -> None:
        if self.process.poll() is not None:
            log = self.workspace.output(self.name)[-2000:]
            raise Failure(f"{self.name} stopped with status {self.process.returncode}:\n{log}")

    def ask(self, path: str) -> Any:
        with closing(http.client.HTTPConnection(self.admin, timeout=30)) as connection:
            connection.request("GET", path)
            return json.load(connection.getresponse())

    def fleet_size(self) -> int:
        return int(self.ask("/api/fleet")["connected"])


def redis_load(fleet: list[Daemon]) -> str:
    """A script counts as one operation, and so does each heartbeat."""
    operations = sum(daemon.ask("/api/fleet")["redis_operations"] for daemon in fleet)
    requests = sum(host["totals"]["site_requests"] for daemon in fleet for host in daemon.ask("/api/hosts"))
    return f"Redis did {operations} operations for {requests} requests to sites."


def start_fleet(workspace: Workspace, binary: Path, settings: str, size: int) -> list[Daemon]:
    settings += f'[fleet]\nredis_url = "{start_redis(workspace)}"\ninstances = {size}\n'
    daemons = [Daemon(workspace, binary, settings) for _ in range(size)]
    wait_until(lambda: all(daemon.fleet_size() == size for daemon in daemons), "the fleet to form")
    return daemons


def start_redis(workspace: Workspace) -> str:
    # Redis cannot choose a port itself.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    workspace.serve("redis", command, port)
    return f"redis://127.0.0.1:{port}"
