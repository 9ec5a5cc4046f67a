"""A fleet shares the budgets of paths, quotas and groups, as it does a host's."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet_lab import Instance, Redis, Site, fixed, fleet_of, joined
from lab import eventually

PAUSED = (429, "paused")


def budgets(instance, host="127.0.0.1"):
    return {budget["name"]: budget for budget in json.loads(instance.get(f"/api/hosts/{host}"))["budgets"]}


def test_a_path_has_one_rate_for_all_instances(lab):
    rule = "[[hosts]]\nmatch = '*'\npath = '/search'\nmax_rate = 4"
    site, fleet = Site(lab), fleet_of(lab, Redis(lab), 3, fixed(40), rule)
    began = time.monotonic()
    searches = [one.crawl(f"{site.url}/search") for one in fleet]
    fleet[0].crawl(f"{site.url}/item")
    eventually(lambda: site.rate(1, "/item") > 25 and all(len(search) >= 2 for search in searches))
    assert sum(path == "/search" for _, path in site.visits[:]) <= 4 * (time.monotonic() - began) + 1


@pytest.mark.parametrize("secret", ["", "hash_secret = 'pepper'"])
def test_a_key_whose_quota_is_spent_is_held_on_every_instance_and_never_reaches_redis(lab, secret):
    def quota(path):
        fields = {"Resource": "core", "Limit": 5000, "Remaining": 0 if "hunter2" in path else 4000, "Reset": 900}
        return 200, {f"X-RateLimit-{name}": value for name, value in fields.items()}

    site, redis = Site(lab, quota), Redis(lab)
    fleet = fleet_of(lab, redis, 2, fixed(50), secret)
    spent, other = f"{site.url}/a?api_key=hunter2", f"{site.url}/a?api_key=swordfish"
    assert fleet[1].ask(other) == fleet[0].ask(spent) == (200, None)
    eventually(lambda: any(budget["pause_seconds"] for budget in budgets(fleet[1]).values()))
    for one in joined(*fleet, Instance(lab, redis.url, fixed(50), secret)):
        assert (one.ask(spent, max_wait=0.2), one.ask(other)) == (PAUSED, (200, None))
    assert sum("hunter2" in path for _, path in site.visits) == 1

    keys = redis("keys", "*").splitlines()
    stored = "".join(keys + [redis("get", key) for key in keys if "budget:" in key])
    assert "quota:core" in stored and "hunter2" not in stored and "swordfish" not in stored
    assert ("politeproxy:secret" in keys) == (not secret)


def test_a_group_that_one_instance_finds_pauses_its_hosts_on_another(lab):
    site = Site(lab, lambda path: (429, {"Retry-After": path[1:]}) if path[1:] else None, latency=0.2)
    finder, other = fleet_of(lab, Redis(lab), 2, "start_rate = 10\nmax_attempts = 1")
    shops = [site.url.replace("127.0.0.1", f"shop{number}.mall.localhost") for number in range(6)]
    with ThreadPoolExecutor(len(shops)) as threads:
        assert {status for status, _ in threads.map(finder.ask, [f"{shop}/1" for shop in shops])} == {429}
    assert other.ask(f"{shops[0]}/") == (200, None)
    assert list(budgets(other, "shop0.mall.localhost")) == ["group:mall.localhost"]

    assert finder.ask(f"{shops[1]}/600", max_wait=5)[0] == 429
    eventually(lambda: budgets(other, "shop0.mall.localhost")["group:mall.localhost"]["pause_seconds"] > 500)
    assert [other.ask(f"{shop}/", max_wait=0.2) for shop in shops] == [PAUSED] * len(shops)
