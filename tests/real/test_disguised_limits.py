"""Real limiters that never say 429: they close the connection, or answer a bare 403."""

import http.client

import pytest
import scrapers
from lab import ModEvasive, Nginx, Politeproxy

PAGES = 200
SETTINGS = "[defaults]\nstart_rate = 5\nmax_rate = 200"


def rush(url):
    """The statuses of requests sent with no proxy and no pause. None stands for a closed connection."""
    statuses = []
    for number in range(100):
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
        try:
            connection.request("GET", f"/pages/{number}")
            statuses.append(connection.getresponse().status)
        except ConnectionError:
            statuses.append(None)
        connection.close()
    return statuses


def crawl(lab, url):
    """The number of pages that arrive."""
    proxy = Politeproxy(lab, SETTINGS)
    return scrapers.curl([f"{url}/pages/{n}" for n in range(PAGES)], proxy.environment()).count("200")


@pytest.mark.parametrize(("refusal", "seen_as"), [(444, None), (403, 403)])
def test_nginx_refuses_a_rush(lab, refusal, seen_as):
    assert set(rush(Nginx(lab, rate=1, burst=5, refusal=refusal).url("http"))) == {200, seen_as}


def test_mod_evasive_refuses_a_rush(lab):
    assert set(rush(ModEvasive(lab, rate=5, seconds=2).url)) == {200, 403}


@pytest.mark.parametrize("refusal", [444, 403])
def test_nginxs_limit_is_learned_whatever_it_answers(lab, refusal):
    site = Nginx(lab, rate=20, burst=5, refusal=refusal)
    assert crawl(lab, site.url("http")) >= 0.9 * PAGES
    assert 0 < [status for _, status, _ in site.requests()].count(str(refusal)) <= 0.15 * PAGES


def test_a_lock_out_by_mod_evasive_is_waited_out(lab):
    site = ModEvasive(lab, rate=20, seconds=2)
    assert crawl(lab, site.url) >= 0.9 * PAGES
    assert 0 < site.statuses().count("403") <= 0.15 * PAGES
