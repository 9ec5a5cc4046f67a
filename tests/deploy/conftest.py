import os
from contextlib import ExitStack

import bases
import pytest
from containers import NO_DNS, Compose, attempt, run, unique_name

BASES = {
    "RUST_IMAGE": bases.rust,
    "RUNTIME_IMAGE": bases.runtime,
    "PYTHON_IMAGE": bases.python,
    "PROMETHEUS_IMAGE": bases.prometheus,
    "REDIS_IMAGE": bases.redis,
}


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Image names, by Compose variable. One that the environment names is used as it is; the rest are made."""
    prefix, names = unique_name(), {}
    with ExitStack() as cleanup:
        for variable in (*BASES, "PROXY_IMAGE", "SCRAPER_IMAGE"):
            names[variable] = os.environ.get(variable, f"{prefix}-{variable.lower()}")
            if variable in os.environ:
                run("docker", "image", "inspect", names[variable])  # or else Docker would try to pull it
                continue
            cleanup.callback(attempt, "docker", "rmi", names[variable])
            if variable in BASES:
                # Build stages inherit their base's label.
                label = f"label={bases.LABEL}={names[variable]}"
                cleanup.callback(attempt, "docker", "image", "prune", "--force", "--filter", label)
                bases.make(BASES[variable], names[variable])
        compose = Compose(tmp_path_factory.mktemp("build"), names)
        for variable, service in (("PROXY_IMAGE", "politeproxy"), ("SCRAPER_IMAGE", "scraper")):
            if variable not in os.environ:
                compose("build", "--force-rm", service)
        yield names


class Docker:
    """Makes containers and volumes, and removes them after the test."""

    def __init__(self, cleanup):
        self.cleanup = cleanup

    def volume(self):
        name = run("docker", "volume", "create", unique_name())
        self.cleanup.callback(run, "docker", "volume", "rm", name)
        return name

    def start(self, image, *flags, command=(), network="none"):
        name = unique_name()
        self.cleanup.callback(attempt, "docker", "rm", "--force", "--volumes", name)
        flags += ("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", f"--network={network}")
        flags += (f"--dns={NO_DNS}",) if network == "bridge" else ()
        run("docker", "run", "--detach", "--pull=never", f"--name={name}", *flags, image, *command)
        return name


@pytest.fixture
def docker():
    with ExitStack() as cleanup:
        yield Docker(cleanup)
