"""deploy/compose.fleet.yaml, through a partition, a killed instance and an outage of Redis."""

import json
import secrets
import time
from datetime import datetime
from urllib.parse import quote

import pytest
from containers import Compose, eventually, free_port, http, inspect, logs, run

# Under the site's own limit of 5, so that only the fleet holds the rate down.
CEILING = 4
NUMBERS = (1, 2, 3)


@pytest.fixture
def stack(images, tmp_path):
    ports = {name: free_port() for name in ("PROMETHEUS_PORT", *(f"ADMIN_PORT_{n}" for n in NUMBERS))}
    example = {"START_URLS": "http://news.test:8080/", "EXAMPLE_SUBNET": f"10.243.{secrets.randbelow(256)}.0/28"}
    settings = {"POLITEPROXY_DEFAULTS__MAX_RATE": CEILING}
    compose = Compose(tmp_path, images | ports | example | settings, "compose.fleet.yaml")
    try:
        compose("up", "--detach", "--no-build", "prometheus", *(f"scraper-{n}" for n in NUMBERS))
        yield compose
    finally:
        compose("down", "--volumes", "--timeout", "2")


def test_the_site_sees_one_polite_client_throughout(stack):
    site, redis = stack.container("site"), stack.container("redis")
    proxies = {n: stack.container(f"proxy-{n}") for n in NUMBERS}
    scrapers = {n: stack.container(f"scraper-{n}") for n in NUMBERS}
    (network,) = inspect(redis)["NetworkSettings"]["Networks"]

    def fleet(number):
        return json.loads(http(stack.variables[f"ADMIN_PORT_{number}"], "/api/fleet"))

    def visits():
        lines = run("docker", "logs", "--timestamps", site).splitlines()
        return [datetime.fromisoformat(line.split()[0]).timestamp() for line in lines]

    def all_crawl_at_nearly_the_ceiling(numbers):
        before, began = {n: logs(scrapers[n]) for n in numbers}, time.time()
        time.sleep(6)
        count = sum(began <= at < began + 6 for at in visits())
        return count >= 0.8 * 6 * CEILING and all(logs(scrapers[n]) != before[n] for n in numbers)

    eventually(lambda: fleet(1)["connected"] == 3 and all_crawl_at_nearly_the_ceiling(NUMBERS))

    run("docker", "network", "disconnect", network, proxies[1])
    eventually(lambda: fleet(1)["degraded"])
    time.sleep(12)  # beyond `reclaim_after`
    eventually(lambda: all_crawl_at_nearly_the_ceiling(NUMBERS))
    assert fleet(2)["cut_off"] == 1
    query = f"/api/v1/query?query={quote('sum(politeproxy_fleet_degraded)')}"
    eventually(lambda: '"1"]' in http(stack.variables["PROMETHEUS_PORT"], query))
    run("docker", "network", "connect", network, proxies[1])
    eventually(lambda: fleet(1)["connected"] == 3)

    run("docker", "kill", proxies[2])
    eventually(lambda: (fleet(1)["connected"], fleet(1)["cut_off"]) == (2, 0))
    eventually(lambda: all_crawl_at_nearly_the_ceiling((1, 3)))

    run("docker", "kill", redis)
    eventually(lambda: fleet(1)["degraded"] and fleet(3)["degraded"] and all_crawl_at_nearly_the_ceiling((1, 3)))
    run("docker", "start", redis)
    eventually(lambda: fleet(1)["connected"] == 2 and all_crawl_at_nearly_the_ceiling((1, 3)))

    times = visits()
    # Each instance that goes alone can have one request at either edge of a span.
    assert max(sum(start <= at < start + 10 for at in times) for start in times) <= 10 * CEILING + len(NUMBERS)
    assert {line.split()[0] for n in (1, 3) for line in logs(scrapers[n]).splitlines()} == {"200"}
