import sys

import pytest
import requests
from bench import BINARY, IS_WINE, PATIENCE, ask_to_stop, eventually, numbered, scraper


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_careless_scraper_gets_every_page_of_a_limited_site(bench, scheme):
    site = bench.site(rate=5, scheme=scheme)
    # Starting above the site's limit makes sure that there are 429s to absorb.
    bench.serve("--set", "start_rate=30", "--set", "start_concurrency=8", "--max-rate", "30")

    summary = bench.finish(BINARY, "run", "--", *scraper(site, numbered(40)))

    assert "the running daemon" in summary
    assert site.count(200) == 40 and 0 < site.count(429) < 20
    [host] = bench.hosts()
    assert host["totals"]["throttles_absorbed"] == site.count(429)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restart_keeps_the_ca_and_a_pause(bench, is_killed):
    site = bench.site()
    daemon = bench.serve("--set", "fail_fast=true", "--set", "max_wait=5s")
    first_ca = bench.folder / "first-ca.pem"
    first_ca.write_bytes((bench.state / "ca.pem").read_bytes())

    def get(path):
        with requests.Session() as session:
            session.trust_env = False
            proxies = {"https": f"http://{bench.environment['POLITEPROXY_LISTEN']}"}
            return session.get(site.url + path, proxies=proxies, verify=first_ca, timeout=PATIENCE).status_code

    assert [get("/1"), get("/pause")] == [200, 429]
    if is_killed:
        saved = bench.state / "hosts.json"
        eventually(lambda: saved.exists() and "retry" in saved.read_text().lower())
        daemon.kill()
        daemon.wait(PATIENCE)
    else:
        ask_to_stop(daemon)
        assert daemon.wait(PATIENCE) == 0 and "stopped" in daemon.log()
    bench.serve("--set", "fail_fast=true", "--set", "max_wait=5s")

    assert get("/2") == 429
    assert len(site.visits) == 2


def test_a_second_daemon_is_refused_the_port(bench):
    bench.serve()
    assert "cannot listen" in bench.finish(BINARY, "serve", status=1)


def test_users_are_told_apart_where_the_system_tells(bench):
    is_blind = sys.platform == "darwin" or IS_WINE
    assert ("cannot tell this machine's users apart" in bench.serve().log()) == is_blind
