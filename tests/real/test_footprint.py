"""wget in a trap, and the bounds on a crawl that a fleet shares."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet_lab import Redis, Site, fixed, fleet_of, joined
from lab import BINARY, Nginx, eventually, program
from trap_site import ITEMS, TrapSite

PAGE, SPENT = (200, None), (429, "paused")


@pytest.mark.parametrize("start", ["/shop", "/events/"])
def test_the_rule_in_the_summary_lets_the_next_mirror_finish(lab, start):
    site = TrapSite(lab)
    other = {"/shop": "/events", "/events/": "/shop"}[start]

    def mirror(*flags):
        run = [BINARY, "run", "--state-dir", "state", "--max-rate", "200", "--set", "start_rate=200", *flags, "--"]
        wget = [program("wget"), "--mirror", "--quiet", "--reject-regex", other, site.url]
        environment = {"PATH": os.environ["PATH"], "HOME": str(lab.folder)}
        process = subprocess.Popen(
            run + wget, cwd=lab.folder, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        lab.cleanup.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    first = mirror()
    eventually(lambda: len(site.paths) > 300, 120)
    os.killpg(first.pid, signal.SIGINT)
    summary = first.communicate(timeout=60)[1]
    assert "FOOTPRINT" in summary and "raise that" not in summary, summary
    lab.write("deny.toml", summary[summary.index("[[hosts]]") :])

    site.paths.clear()
    summary = mirror("--config", "deny.toml").communicate(timeout=120)[1]
    assert "denied" in summary and "lost (" not in summary and "waste" not in summary, summary
    if start == "/shop":
        assert sum(path.startswith("/item/") for path in site.paths) == ITEMS
    else:
        assert sum(path.startswith("/events/") for path in site.paths) == 24


def outcomes(instances, url, count, max_wait=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda n: instances[n % len(instances)].ask(url, max_wait), range(count)))


def test_a_fleet_shares_a_quota_through_an_outage_in_which_redis_loses_its_data(lab):
    redis, site = Redis(lab), Site(lab)
    first, second = fleet_of(lab, redis, 2, fixed(200) + "quota = ['20/day', '100/h']")
    assert outcomes([first], site.url, 8, 30) == [PAGE] * 8
    assert outcomes([second], site.url, 4, 30) == [PAGE] * 4
    assert all(0 < int(redis("TTL", key)) < 87_000 for key in redis("KEYS", "*quota:*").split())

    redis.process.kill()
    redis.process.wait()
    assert second.ask(site.url, 2) == SPENT and len(site.visits) == 12
    redis.start()
    joined(first, second)
    assert second.ask(site.url, 60) == PAGE
    got = outcomes([first, second], site.url, 20, 10)
    assert (got.count(PAGE), got.count(SPENT), len(site.visits)) == (7, 13, 20)
    assert first.metric("budget_quota_remaining", "budget")["127.0.0.1 quota:20/day"] == 0


def test_a_fleet_shares_a_bandwidth(lab):
    site = Nginx(lab, 1000, burst=1000, files={"large": "x" * 600_000})
    instances = fleet_of(lab, Redis(lab), 2, fixed(50) + "max_bandwidth = '200kB/s'")

    def download(instance):
        connection = instance.connect()
        connection.request("GET", f"{site.url('http')}/large")
        return len(connection.getresponse().read())

    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(download, instances)) == [600_000] * 2
    # Alone, each would take 3 s. One may take a second to hear of the other.
    assert time.monotonic() - began > 4.5
