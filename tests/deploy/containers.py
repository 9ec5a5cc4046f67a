"""Drives Docker. A program that is missing fails the test; nothing is skipped."""

import json
import os
import secrets
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
# Docker's resolver answers for containers itself, and passes any other name to this address, where nothing listens.
NO_DNS = "127.0.0.1"


def attempt(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"timeout": 3600} | options)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout[-5000:]}\n{result.stderr[-5000:]}"
    return result.stdout.strip()


def unique_name():
    return f"politeproxy-test-{secrets.token_hex(4)}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.3)
    return result


def http(port, path, **options):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", **options)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
        return reply.read().decode()


def inspect(name):
    return json.loads(run("docker", "inspect", name))[0]


def logs(container):
    result = attempt("docker", "logs", container)
    return result.stdout + result.stderr


def wait(container):
    return int(run("docker", "wait", container, timeout=300))


def wait_until_healthy(container):
    def is_healthy():
        state = inspect(container)["State"]
        assert state["Running"], logs(container)
        return state["Health"]["Status"] == "healthy"

    eventually(is_healthy)


class Compose:
    """A Compose file in deploy/ as a project of its own, with these variables and none of the caller's."""

    def __init__(self, folder, variables, file="compose.yaml"):
        self.file = ROOT / "deploy" / file
        self.name = unique_name()
        inherited = {key: value for key, value in os.environ.items() if key in ("PATH", "HOME") or "DOCKER_" in key}
        self.variables = inherited | {key: str(value) for key, value in variables.items()}
        # All that differs from a user's stack: known image names, builds with no network, and no outside DNS.
        services = {name: {"dns": NO_DNS} for name in yaml.safe_load(self.file.read_text())["services"]}
        for name in services.keys() - {"prometheus", "grafana", "redis"}:
            image = "${PROXY_IMAGE}" if "proxy" in name else "${SCRAPER_IMAGE}"
            services[name] |= {"image": image, "build": {"network": "none"}}
        self.override = folder / "override.json"
        self.override.write_text(json.dumps({"services": services}))

    def __call__(self, *arguments):
        files = ["--file", self.file, "--file", self.override]
        return run("docker-compose", "--project-name", self.name, *files, *arguments, env=self.variables)

    def container(self, service):
        return self("ps", "--all", "--quiet", service)
