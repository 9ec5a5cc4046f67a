"""Instances that share a real redis-server. Ceilings are checked strictly; floors are waited for, since a busy machine
can only make a crawl slower."""

import json
import re
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet_lab import Instance, Line, Redis, Site, fixed, fleet_of, joined
from lab import ROOT, Nginx, eventually, free_port, program

ENTRY = "politeproxy:budget:{127.0.0.1}"
ACL = re.search(r"~politeproxy:[^`]*", (ROOT / "docs/fleet.md").read_text())[0].replace("politeproxy:", "crawl:")
# Redis 6 does not count SELECT among the connection's commands, so the list must name it.
ACL = ACL.replace("+@connection", "+@connection -select")


@pytest.fixture
def redis(lab):
    return Redis(lab)


def refusing(seconds):
    return lambda path: (429, {"Retry-After": str(seconds)}) if path == "/refused" else None


def assert_under_ceiling(site, rate):
    """The margin is for requests that a stalled process lets go together."""
    assert site.most_within(4) <= 4 * rate * 1.1 + 3


def test_three_instances_keep_to_one_rate_and_take_turns(lab, redis):
    site, fleet = Site(lab), fleet_of(lab, redis, 3, fixed(12))
    crawls = [one.crawl(f"{site.url}/{number}", workers=2 + 6 * number) for number, one in enumerate(fleet)]
    eventually(lambda: site.rate(4) > 10)
    assert_under_ceiling(site, 12)
    turns = Counter(path for _, path in site.visits[-36:])
    assert len(turns) == 3 and min(turns.values()) >= 8
    assert {status for crawl in crawls for status in crawl} == {200}


def test_they_keep_to_one_window_even_if_it_is_smaller_than_the_fleet(lab, redis):
    site, fleet = Site(lab, latency=0.1), fleet_of(lab, redis, 3, fixed(100, window=2))
    crawls = [one.crawl(site.url) for one in fleet]
    eventually(lambda: all(len(crawl) >= 10 for crawl in crawls))
    assert site.most_at_once == 2


def test_one_busy_instance_gets_nearly_all_though_an_idle_one_is_the_leader(lab, redis):
    site, fleet = Site(lab), fleet_of(lab, redis, 3, fixed(20))
    assert [one.ask(site.url) for one in fleet] == [(200, None)] * 3
    fleet[2].crawl(site.url)
    eventually(lambda: site.rate(2) >= 18)


def test_a_fast_host_goes_on_leases(lab, redis):
    site, fleet = Site(lab), fleet_of(lab, redis, 2, fixed(300, window=16))
    for one in fleet:
        one.crawl(site.url, workers=8)

    def operations_per_request():
        before = sum(one.fleet()["redis_operations"] for one in fleet), len(site.visits)
        time.sleep(1)
        operations = sum(one.fleet()["redis_operations"] for one in fleet) - before[0]
        return operations / max(len(site.visits) - before[1], 1)

    eventually(lambda: 0 < operations_per_request() < 0.4)
    assert_under_ceiling(site, 300)


def test_a_pause_stops_the_others_within_a_tenth_of_a_second(lab, redis):
    site, fleet = Site(lab, refusing(1)), fleet_of(lab, redis, 3, fixed(60) + "adaptive = false")
    fleet[0].crawl(site.url), fleet[1].crawl(site.url)

    def is_obeyed_in_time():
        eventually(lambda: site.rate(0.3) > 20)
        assert fleet[2].ask(f"{site.url}/refused", max_wait=0.5)[0] == 429
        refused_at = max(at for at, path in site.visits if path == "/refused")
        eventually(lambda: site.visits[-1][0] > refused_at + 1)
        return not any(0.1 < at - refused_at < 1 for at, _ in site.visits)

    # A stalled machine can hold a request up on its way to the site.
    assert any(is_obeyed_in_time() for _ in range(3))


def test_an_incident_teaches_all_one_limit_and_a_newcomer_starts_from_it(lab, redis):
    site = Site(lab, lambda _: refusing(120)("/refused") if len(site.visits) > 30 else None, 0.15)
    fleet = fleet_of(lab, redis, 3, fixed(20))
    for one in fleet:
        one.crawl(site.url)

    def agreed_rate():
        rates = {one.host()["learned_rate"] for one in fleet}
        return len(rates) == 1 and rates.pop()

    eventually(lambda: site.visits[30:])
    learned = eventually(agreed_rate)
    newcomer = joined(*fleet, Instance(lab, redis.url, fixed(20)))[-1]
    assert learned < 20 and newcomer.ask(site.url, max_wait=1) == (429, "paused")
    eventually(lambda: newcomer.host()["learned_rate"] == learned)


def test_a_newcomer_obeys_a_pause_though_all_who_saw_it_are_gone(lab, redis):
    site, (first,) = Site(lab, refusing(600)), fleet_of(lab, redis, 1)
    assert first.ask(f"{site.url}/refused", max_wait=1) == (429, None)
    first.process.terminate()
    first.process.wait()
    (second,) = fleet_of(lab, redis, 1)
    assert second.ask(site.url, max_wait=2) == (429, "paused")
    assert 570 < second.host()["pause_seconds"] <= 602 and len(site.visits) == 1


def test_pause_resume_and_a_block_on_one_instance_act_on_all(lab, redis):
    bans = []
    site = Site(lab, lambda path: (403, {"cf-mitigated": "challenge"}) if bans or path == "/challenge" else None)
    first, second, stranger = fleet_of(lab, redis, 3, fixed(50))
    first.post("/api/hosts/127.0.0.1/pause")
    eventually(lambda: second.ask(site.url, max_wait=0) == (429, "paused"))
    stranger.post("/api/hosts/127.0.0.1/resume")
    assert [one.ask(site.url) for one in (first, second)] == [(200, None)] * 2

    assert second.ask(f"{site.url}/challenge") == (403, None)
    assert first.ask(f"{site.url}/next") == (200, None)

    bans.append(True)
    assert second.ask(f"{site.url}/banned") == (403, None)
    assert second.ask(f"{site.url}/held", max_wait=20) == (429, "blocked")
    eventually(lambda: first.host()["state"] == stranger.host()["state"] == "blocked")
    assert first.ask(site.url, max_wait=20) == (429, "blocked")
    bans.clear()
    first.post("/api/hosts/127.0.0.1/resume")
    eventually(lambda: second.ask(site.url) == (200, None))


def test_a_follower_gets_its_turn_under_a_request_rate(lab, redis):
    site = Nginx(lab, 100, burst=50, files={"robots.txt": "User-agent: *\nRequest-rate: 11/1\n"})
    fleet = fleet_of(lab, redis, 2, fixed(50), "[[hosts]]\nmatch = '*'\nrobots = 'obey'")
    assert [one.ask(site.url("http"), max_wait=10) for one in fleet] == [(200, None)] * 2


def test_what_a_killed_leader_held_comes_back(lab, redis):
    site = Site(lab, lambda path: time.sleep(5) if path == "/held" else None)
    leader, *others = fleet_of(lab, redis, 3, fixed(15, window=3), "reclaim_after = '5s'")
    leader.crawl(f"{site.url}/held", workers=3)
    eventually(lambda: site.at_once == 3)
    crawls = [one.crawl(site.url) for one in others]
    leader.process.kill()
    eventually(lambda: others[0].fleet()["cut_off"] == 1)
    eventually(lambda: site.rate(2) > 13)
    assert others[0].fleet()["cut_off"] == 0 and {status for crawl in crawls for status in crawl} == {200}
    assert_under_ceiling(site, 15)


def test_scrapers_see_no_error_and_the_site_no_excess_whatever_befalls_redis(lab, redis):
    site, line = Site(lab), Line(lab, redis)
    fleet = joined(*(Instance(lab, url, fixed(24), "reclaim_after = '3s'") for url in (line.url, redis.url, redis.url)))
    crawls = [one.crawl(f"{site.url}/{number}") for number, one in enumerate(fleet)]

    def goes_on(*degraded):
        eventually(lambda: [one.fleet()["degraded"] for one in fleet] == list(degraded))
        eventually(lambda: site.rate(1.5) > 19 and site.rate(1, "/0") > 0)

    goes_on(False, False, False)
    line.is_whole.clear()
    goes_on(True, False, False)
    time.sleep(3)
    assert fleet[1].fleet()["cut_off"] == 1, "a partition is not taken for a death"
    assert "politeproxy_fleet_degraded 1" in fleet[0].get("/metrics")
    line.delay = 0.15
    line.is_whole.set()
    eventually(lambda: "too long" in (fleet[0].fleet()["problem"] or ""))
    goes_on(True, False, False)
    line.delay = 0
    goes_on(False, False, False)
    redis("FLUSHALL"), redis("SCRIPT", "FLUSH")
    eventually(lambda: redis("EXISTS", ENTRY) == "1")
    goes_on(False, False, False)
    redis.process.send_signal(signal.SIGSTOP)
    try:
        goes_on(True, True, True)
    finally:
        redis.process.kill()
    redis.process.wait()
    goes_on(True, True, True)
    redis.start()
    joined(*fleet)
    goes_on(False, False, False)
    assert {status for crawl in crawls for status in crawl} == {200}
    # A beat that the cut held up arrives late, and for a second the others take its sender for connected.
    assert site.most_within(8) <= 8 * 24 * 1.1 + 3


def test_a_pause_outlasts_an_outage_and_one_met_during_it_is_shared_afterwards(lab, redis):
    site, (first, second) = Site(lab, refusing(600)), fleet_of(lab, redis, 2)
    first.post("/api/hosts/localhost/pause")
    other_name = site.url.replace("127.0.0.1", "localhost")
    eventually(lambda: second.ask(other_name, max_wait=0) == (429, "paused"))
    redis.process.kill()
    eventually(lambda: first.fleet()["degraded"] and second.fleet()["degraded"])
    assert second.ask(other_name, max_wait=0) == (429, "paused")
    assert first.ask(f"{site.url}/refused", max_wait=1) == (429, None)
    redis.start()
    joined(first, second)
    eventually(lambda: redis("EXISTS", ENTRY) == "1")
    assert second.ask(site.url, max_wait=2) == (429, "paused")


def test_an_instance_that_starts_without_redis_takes_a_part_and_says_why(lab):
    site, alone = Site(lab), Instance(lab, f"redis://:hunter2@127.0.0.1:{free_port()}", fixed(20), "instances = 5")
    alone.crawl(site.url)
    eventually(lambda: site.rate(2) >= 3.5)
    assert_under_ceiling(site, 4)
    assert alone.host()["constraint"] == "fleet-share" and "check that it is up" in alone.fleet()["problem"]
    assert alone.log.read_text().count("fleet degraded") == 1
    assert "hunter2" not in alone.log.read_text() + alone.get("/api/fleet")


def test_an_acl_user_over_tls_keeps_to_its_prefix_and_every_key_expires(lab):
    port, request = free_port(), "req -x509 -newkey rsa:2048 -nodes -days 2"
    leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name, flags in (("ca", ""), ("redis", leaf)):
        words = f"{request} -subj /CN={name} -keyout {name}.key -out {name}.pem {flags}".split()
        subprocess.run([program("openssl"), *words], cwd=lab.folder, check=True, capture_output=True)
    redis = Redis(
        lab, *f"--tls-port {port} --tls-cert-file redis.pem --tls-key-file redis.key --tls-auth-clients no".split()
    )
    assert redis("ACL", "SETUSER", "crawler", "on", ">p@ss/word", *ACL.split()) == "OK"
    url, trust = f"rediss://crawler:p%40ss%2Fword@127.0.0.1:{port}/3", "[tls]\nextra_roots = ['ca.pem']"
    own_password = f"key_prefix = 'crawl'\nredis_password = 'p@ss/word'\n{trust}"
    first, second = joined(
        Instance(lab, url, more=f"key_prefix = 'crawl:'\n{trust}"),
        Instance(lab, f"rediss://crawler@127.0.0.1:{port}/3", more=own_password),
    )
    site = Site(lab, refusing(600))
    assert [first.ask(site.url), second.ask(f"{site.url}/refused", max_wait=3)] == [(200, None), (429, None)]
    assert first.ask(site.url, max_wait=2) == (429, "paused")
    keys = sorted(redis("-n", 3, "KEYS", "*").split())
    assert keys == ["crawl:budget:{127.0.0.1}", "crawl:roll", "crawl:secret"]
    assert all(int(redis("-n", 3, "TTL", key)) > 200 for key in keys)

    for wrong, more, advice in [
        (url.replace("word", "x"), trust, "user and password"),
        (url, "", "tls.extra_roots"),
        (url, trust, "keys and channels"),
    ]:
        instance = Instance(lab, wrong, more=more)
        eventually(lambda instance=instance, advice=advice: advice in (instance.fleet()["problem"] or ""))
        assert "p@ss" not in instance.log.read_text() and "p%40ss" not in instance.log.read_text()


def test_redis_may_be_pinned_and_another_hosts_pin_cannot_vouch_for_it(lab):
    port, request = free_port(), "req -x509 -newkey rsa:2048 -nodes -days 2 -addext basicConstraints=CA:FALSE"
    for name, flags in (
        ("printer", "-addext subjectAltName=DNS:printer.localhost"),
        ("forged", "-addext subjectAltName=IP:127.0.0.1 -CA printer.pem -CAkey printer.key"),
        ("redis", "-addext subjectAltName=IP:127.0.0.1"),
    ):
        words = f"{request} -subj /CN={name} -keyout {name}.key -out {name}.pem {flags}".split()
        subprocess.run([program("openssl"), *words], cwd=lab.folder, check=True, capture_output=True)
    redis = Redis(
        lab, *f"--tls-port {port} --tls-cert-file redis.pem --tls-key-file redis.key --tls-auth-clients no".split()
    )
    url, trust = f"rediss://127.0.0.1:{port}", "[tls]\nextra_roots = ['printer.pem', 'redis.pem']"
    joined(Instance(lab, url, more=trust))

    forged = ("tls-cert-file", lab.folder / "forged.pem", "tls-key-file", lab.folder / "forged.key")
    assert redis("CONFIG", "SET", *forged) == "OK"
    instance = Instance(lab, url, more=trust)
    eventually(lambda: "tls.extra_roots" in (instance.fleet()["problem"] or ""))


def test_the_first_format_opens_and_a_later_one_is_left_alone(lab, redis):
    now = float(redis("TIME").split()[0])
    record = {
        "pause": {"cause": "retry-after", "at": now, "until": now + 300},
        "learned": {"at": now, "limits": {"rate": 4.5, "loss": 1, "burst": 3, "concurrency": None}},
    }
    office = {"steward": 7, "term": now - 500}
    redis("SET", ENTRY, json.dumps({"format": 1, "record": record, "office": office, "claimed": now - 400}))
    later = '{"format":2,"anything":[]}'
    redis("SET", "politeproxy:budget:{localhost}", later)
    redis("LPUSH", "politeproxy:budget:{damaged.localhost}", "not ours")
    site, (one,) = Site(lab), fleet_of(lab, redis, 1)
    assert one.ask(site.url, max_wait=2) == (429, "paused") and one.host()["learned_rate"] == 4.5
    for name in ("localhost", "damaged.localhost"):
        assert one.ask(site.url.replace("127.0.0.1", name)) == (200, None)
    assert redis("GET", "politeproxy:budget:{localhost}") == later and "upgrade it" in one.log.read_text()


def test_a_daemon_adopts_the_entries_that_the_first_release_wrote(lab, redis):
    samples = json.loads((ROOT / "tests/data/released/redis.json").read_text())
    del samples["politeproxy:roll"]
    paused = "politeproxy:budget:{paused.localhost}"
    # Old records expire, so every time moves forward. The sample's leaders have gone.
    shift = int(redis("TIME").split()[0]) - max(entry.get("claimed", 0) for entry in samples.values())

    def shifted(fields):
        return fields | {key: fields[key] + shift for key in fields.keys() & {"at", "until", "term", "claimed"}}

    for key, entry in samples.items():
        redis("SET", key, json.dumps(json.loads(json.dumps(entry), object_hook=shifted)))
    site, (one,) = Site(lab), fleet_of(lab, redis, 1)
    for name, outcome in [("paused", "paused"), ("blocked", "blocked"), ("operator", "paused")]:
        assert one.ask(site.url.replace("127.0.0.1", f"{name}.localhost"), max_wait=2) == (429, outcome)
    learned = samples[paused]["record"]["learned"]["limits"]
    host = json.loads(one.get("/api/hosts/paused.localhost"))
    assert host["learned_rate"] == pytest.approx(learned["rate"], abs=0.01) and not site.visits
    assert json.loads(redis("GET", paused))["record"]["learned"]["limits"] == learned

    assert one.ask(site.url.replace("127.0.0.1", "fast.localhost")) == (200, None)
    fast = "politeproxy:budget:{fast.localhost}"
    written, sample = json.loads(redis("GET", fast)), samples[fast]
    me = int(redis("HKEYS", "politeproxy:roll"))
    assert written["term:4"]["leader"] == me and written["division"] == sample["division"]


def test_an_instance_of_another_protocol_is_left_its_share_and_its_pauses_are_obeyed(lab, redis):
    site, (one,) = Site(lab), fleet_of(lab, redis, 1, fixed(20))
    # A silent instance stays listed while its channel has a listener.
    lab.start("peer", [program("redis-cli"), "-p", str(redis.port), "SUBSCRIBE", "politeproxy:0:to:7"])
    now = float(redis("TIME").split()[0])
    redis("HSET", "politeproxy:roll", 7, f"9:here {now}")
    its_term = {"anything": 7}
    redis("SET", ENTRY, json.dumps({"format": 1, "record": {}, "term:9": its_term, "claimed": now}))
    eventually(lambda: "run the same release" in (one.fleet()["problem"] or ""))
    outcomes = one.crawl(site.url)
    eventually(lambda: outcomes)
    assert 6 <= site.rate(3) <= 11 and set(outcomes) == {200}
    assert json.loads(redis("GET", ENTRY))["term:9"] == its_term

    record = {"pause": {"cause": "retry-after", "at": now, "until": now + 600}}
    news = {"format": 1, "protocol": 9, "from": 7, "budget": "127.0.0.1", "now": now, "record": record}
    redis("PUBLISH", "politeproxy:0:news", json.dumps(news))
    eventually(lambda: one.host()["state"] == "paused")
    assert one.log.read_text().count("speaks another protocol") == 1
    redis("HDEL", "politeproxy:roll", 7)
    eventually(lambda: one.fleet()["problem"] is None)


def crawl_pages(fleet, site, pages, workers=12):
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda n: fleet[n % len(fleet)].ask(f"{site.url}/{n}", 50)[0], range(pages)))


def test_a_cut_that_a_followers_broken_url_caused_is_undone_for_all(lab, redis):
    site = Site(lab, lambda path: (429, {}) if path == "/11" else None)
    fleet = fleet_of(lab, redis, 2, "start_rate = 20\nmax_rate = 40")
    fleet[0].ask(site.url)
    assert Counter(crawl_pages(fleet, site, 400)) == {200: 399, 429: 1}
    eventually(lambda: all(one.host()["learned_rate"] is None for one in fleet))


def test_a_lock_out_by_403_rests_the_whole_fleet_and_blocks_nobody(lab, redis):
    def script(path):
        times = [at for at, _ in site.visits[:]]
        return (403, {}) if len(times) > 10 and times[-1] < times[10] + 3 else None

    site = Site(lab, script)
    fleet = fleet_of(lab, redis, 2, "start_rate = 20\nmax_rate = 40\nblock_cooldown = 4")
    assert crawl_pages(fleet, site, 30).count(200) >= 24
    assert len(site.visits) <= 30 + 16
    assert all(one.host()["state"] != "blocked" and one.host()["learned_rate"] for one in fleet)
