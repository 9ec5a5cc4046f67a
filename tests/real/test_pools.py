import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
import scrapers
from lab import BINARY, Microsocks, Nginx, Politeproxy, Squid, Tinyproxy, eventually, free_port

KINDS = [Squid, Tinyproxy, Microsocks]


def through(lab, site, urls, defaults="start_rate = 40\nmax_rate = 40"):
    pool = f"[[pools]]\nname = 'p'\nproxies = {urls}\n[tls]\nextra_roots = ['{site.certificate}']"
    return Politeproxy(lab, f"[defaults]\npool = 'p'\n{defaults}\n{pool}")


@pytest.mark.parametrize("victim", range(3), ids=[kind.__name__ for kind in KINDS])
def test_no_get_fails_when_one_of_three_exits_is_killed(lab, victim):
    site, exits = Nginx(lab, 1000, burst=1000), [kind(lab) for kind in KINDS]
    proxy = through(lab, site, [exit.url for exit in exits])
    urls = [f"{site.url(scheme)}/{number}" for number in range(100) for scheme in ("http", "https")]
    with ThreadPoolExecutor() as threads:
        crawl = threads.submit(scrapers.requests, urls, proxy.environment())
        eventually(lambda: len(site.requests()) > 40)
        exits[victim].process.kill()
        assert crawl.result() == ["200"] * len(urls)
    report = proxy.exits()
    assert [exit["state"] for exit in report] == ["ejected" if index == victim else "up" for index in range(3)]
    assert all(exit["bytes_received"] > 1000 for exit in report)


@pytest.mark.parametrize("count", [1, 50])
def test_the_site_sees_the_same_pace_whatever_the_pools_size(lab, count):
    site = Nginx(lab, 1000, burst=1000)
    proxy = through(lab, site, Squid(lab, count).urls, "start_rate = 20\nmax_rate = 20")
    assert scrapers.curl([f"{site.url('http')}/{n}" for n in range(100)], proxy.environment()) == ["200"] * 100
    times = [at for at, _, path in site.requests() if path != "/robots.txt"]
    gaps = sorted(later - earlier for earlier, later in zip(times, times[1:], strict=False))
    assert 0.04 < gaps[len(gaps) // 2] < 0.065 and times[-1] - times[0] > 4
    assert all(exit["requests"] > 0 for exit in proxy.exits())


@pytest.mark.parametrize("kind", KINDS)
def test_a_dead_site_ejects_no_exit(lab, kind):
    site = Nginx(lab, 1000, burst=1000)
    proxy = through(lab, site, [kind(lab).url, kind(lab).url])
    dead = [f"{scheme}://127.0.0.2:{free_port()}/{n}" for n in range(4) for scheme in ("http", "https")]
    assert scrapers.curl(dead, proxy.environment()) == ["502"] * len(dead)
    assert [exit["state"] for exit in proxy.exits()] == ["up", "up"]
    assert scrapers.curl([site.url("https")], proxy.environment()) == ["200"]


@pytest.mark.parametrize("kind", [Tinyproxy, Microsocks])
def test_a_wrong_password_is_the_exits_fault_and_is_not_shown(lab, kind):
    site = Nginx(lab, 1000, burst=1000)
    proxy = through(lab, site, [kind(lab).url.replace("cret", "hunter2"), Squid(lab).url])
    assert scrapers.curl([f"{site.url('http')}/{n}" for n in range(6)], proxy.environment()) == ["200"] * 6
    assert "credentials" in proxy.exits()[0]["last_error"] and "hunter2" not in proxy.log.read_text()


def test_a_list_of_ten_thousand_loads_in_under_a_second_of_cpu_time(lab):
    # .ci/release holds a release build to the second. A debug build is some ten times slower.
    limit = 5 if "/debug/" in BINARY else 1
    lab.write("list.txt", "".join(f"127.0.0.1:9:user-session-{n}:password\n" for n in range(10_000)))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    proxy = Politeproxy(lab, "[defaults]\npool = 'p'\n[[pools]]\nname = 'p'\nfile = 'list.txt'")
    assert proxy.metric("pool_exits", "state")["up"] == 10_000
    lab.stop()
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < limit
