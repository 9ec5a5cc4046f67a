"""The sections that set politeproxy beside other proxies. Their rounds take turns, so that drift hits all alike."""

from collections.abc import Callable
from functools import partial
from statistics import median

from client import fetch_pages, trusting, visit
from lab import Failure, Lab, note
from load import Load, Round, hey_round, measure, wrk_round
from origin import Origin, address
from proxies import Haproxy, Nginx, Politeproxy, Proxy, Squid
from report import ROUND_COLUMNS, Results, print_table, round_cells

WARM_UP_VISITS = 5


def race(
    lab: Lab, origin: Origin, title: str, proxies: list[Proxy], load: Callable[[Lab, Origin, Proxy, int], Round]
) -> dict[str, float]:
    """Prints a table, and returns politeproxy's requests per CPU second as a multiple of each peer's."""
    rounds: dict[Proxy, list[Round]] = {proxy: [] for proxy in proxies}
    for proxy in proxies:
        proxy.announce(f"{title}, warm-up")
        load(lab, origin, proxy, 1)
    for number in range(1, lab.options.rounds + 1):
        for proxy in proxies:
            proxy.announce(f"{title}, round {number}")
            rounds[proxy].append(load(lab, origin, proxy, lab.options.seconds))
    rows = [[proxy.name, *round_cells(rounds[proxy]), f"{proxy.memory_mib():.1f}"] for proxy in proxies]
    print_table(title, ["Proxy", *ROUND_COLUMNS, "RSS, MiB"], rows)
    # Compared round by round, since a shared machine's speed drifts.
    ours = rounds[proxies[0]]
    return {
        peer.name: median(theirs.cpu_us / our.cpu_us for theirs, our in zip(rounds[peer], ours, strict=True))
        for peer in proxies[1:]
    }


def plain(lab: Lab) -> Results:
    origin = Origin(lab)
    proxies: list[Proxy] = [Politeproxy(lab)]
    if lab.options.peers:
        proxies += [Nginx(lab), Haproxy(lab), Squid(lab)]
    for proxy in proxies:
        fetch_pages(proxy, 1)
    ratios = race(lab, origin, "Plain HTTP", proxies, wrk_round)
    return {f"plain {peer}": ratio for peer, ratio in ratios.items()}


def interceptors(lab: Lab) -> list[Proxy]:
    return [Politeproxy(lab), *([Squid(lab, intercept=True)] if lab.options.peers else [])]


def https(lab: Lab) -> Results:
    origin = Origin(lab, tls_hosts=1)
    proxies = interceptors(lab)
    for proxy in proxies:
        # hey checks no certificate, so it would not notice a mere tunnel.
        visit(proxy, address(0), trusting(proxy))
    ratios = race(lab, origin, "Intercepted HTTPS", proxies, hey_round)
    return {f"https {peer}": ratio for peer, ratio in ratios.items()}


def visit_each(proxy: Proxy, hosts: range) -> Load:
    # politeproxy fetches robots.txt itself. Behind Squid the crawler has to.
    trust, ask_robots = trusting(proxy), not isinstance(proxy, Politeproxy)
    times = sorted(visit(proxy, address(index), trust, ask_robots) for index in hosts)
    return Load(len(times), sum(times), 1e3 * median(times), 1e3 * times[len(times) * 99 // 100])


def first_visit(lab: Lab) -> Results:
    hosts = range(WARM_UP_VISITS, WARM_UP_VISITS + lab.options.visits)
    note(f"First HTTPS visit: making {hosts.stop} certificates")
    origin = Origin(lab, tls_hosts=hosts.stop)
    rounds: dict[str, list[Round]] = {}
    for number in range(1, lab.options.rounds + 1):
        # New processes, to which every host is new again.
        for proxy in interceptors(lab):
            proxy.announce(f"First HTTPS visit, round {number}")
            visit_each(proxy, range(WARM_UP_VISITS))
            result = measure(origin, proxy, partial(visit_each, proxy, hosts))
            if result.site_requests != 2 * len(hosts):
                raise Failure(f"{len(hosts)} visits through {proxy.name} made {result.site_requests} requests")
            rounds.setdefault(proxy.name, []).append(result)
            lab.stop(proxy.process)
    print_table(
        f"First HTTPS visit, to {len(hosts):,} hosts one at a time",
        ["Proxy", *(column.replace("request", "visit").replace("Request", "Visit") for column in ROUND_COLUMNS)],
        [[name, *round_cells(results)] for name, results in rounds.items()],
    )
    ours, *peers = rounds.items()
    return {
        f"first visit {name}": median(theirs.cpu_us / our.cpu_us for theirs, our in zip(results, ours[1], strict=True))
        for name, results in peers
    }
