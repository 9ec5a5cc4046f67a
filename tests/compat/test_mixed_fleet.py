"""The released binary, named by RELEASED_BINARY, and the current build in one fleet. `.ci/release` runs this."""

import json
import os
import time

import pytest
from fleet_lab import Instance, Redis, Site, fixed, joined
from lab import BINARY, eventually


@pytest.fixture(params=["released leads first", "current leads first"])
def binaries(request):
    released = os.environ.get("RELEASED_BINARY")
    assert released, "set RELEASED_BINARY to a build of the released commit, as .ci/release does"
    pair = [os.path.abspath(released), BINARY]
    return pair if request.param == "released leads first" else pair[::-1]


def leader_id(redis):
    return json.loads(redis("GET", "politeproxy:budget:{127.0.0.1}"))["office"]["steward"]


def start_fleet(lab, redis, site, binaries, limits):
    """The first binary's instance leads, because it is the first to use the host."""
    leader, follower = joined(*(Instance(lab, redis.url, limits, binary=binary) for binary in binaries))
    assert leader.ask(site.url) == (200, None)
    return leader, follower


def assert_both_share(site, rate):
    eventually(lambda: min(site.rate(1, "/first"), site.rate(1, "/second")) > rate / 4)
    time.sleep(2)
    # The margin is for requests that a stalled process lets go together.
    assert site.most_within(4) <= 4 * rate * 1.1 + 3


def test_they_share_a_ceiling_and_a_pause_through_a_change_of_leader(lab, binaries):
    redis, site = Redis(lab), Site(lab, lambda path: (429, {"Retry-After": "600"}) if path == "/refused" else None)
    first, second = start_fleet(lab, redis, site, binaries, fixed(20))
    first_id = leader_id(redis)
    first.crawl(f"{site.url}/first")
    outcomes = second.crawl(f"{site.url}/second")
    assert_both_share(site, 20)
    assert leader_id(redis) == first_id

    first.process.terminate()
    first.process.wait()
    eventually(lambda: leader_id(redis) != first_id)
    second_id = leader_id(redis)
    _, first = joined(second, Instance(lab, redis.url, fixed(20), binary=binaries[0]))
    first.crawl(f"{site.url}/first")
    assert_both_share(site, 20)
    assert leader_id(redis) == second_id and set(outcomes) == {200}

    assert first.ask(f"{site.url}/refused", max_wait=5) == (429, None)
    eventually(lambda: second.ask(site.url, max_wait=0) == (429, "paused"))
    assert 570 < second.host()["pause_seconds"] <= 602
    assert not any(one.fleet()["degraded"] or "upgrade it" in one.log.read_text() for one in (first, second))


def test_they_share_a_fast_host_by_leases(lab, binaries):
    redis, site = Redis(lab), Site(lab)
    leader, follower = start_fleet(lab, redis, site, binaries, fixed(200, window=16))
    leader.crawl(f"{site.url}/first", workers=8), follower.crawl(f"{site.url}/second", workers=8)

    def operations_per_request():
        operations, visits = follower.fleet()["redis_operations"], len(site.visits)
        time.sleep(1)
        return (follower.fleet()["redis_operations"] - operations) / max(len(site.visits) - visits, 1)

    eventually(lambda: 0 < operations_per_request() < 0.3)
    assert_both_share(site, 200)
