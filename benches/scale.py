"""The sections on how politeproxy alone bears many hosts, deep queues and large bodies."""

import resource
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from client import MIB, connect, expect_page, fetch_pages, page_request, read_slowly, trusting, visit
from lab import Failure, Lab, wait_until
from load import Round, Wrk, measure, wrk_round
from origin import Origin, address
from proxies import Politeproxy
from report import ROUND_COLUMNS, Results, print_table, round_cells, spread

HOT_HOSTS = 100
QUEUE_CONCURRENCY = 4
READER_MIB_PER_SECOND = 256
POOLS = {"Any exit": "", "A new host and session each time": 'sticky = "host"'}
SESSIONS = 150_000


def growth(name: str, costs: list[float]) -> Results:
    return {name: max(costs[1:]) / costs[0]} if len(costs) > 1 else {}


def host_rounds(
    lab: Lab, origin: Origin, title: str, proxies: dict[int, Politeproxy], at_most: int
) -> dict[int, list[Round]]:
    """Loads `at_most` of each proxy's known hosts, and prints a table."""
    rounds: dict[int, list[Round]] = {known: [] for known in proxies}
    starts = dict.fromkeys(proxies, 0)
    for number in range(lab.options.rounds + 1):
        for known, proxy in proxies.items():
            proxy.announce(f"{title}, {known:,} known, {f'round {number}' if number else 'warm-up'}")
            seconds = lab.options.seconds if number else 1
            result = wrk_round(lab, origin, proxy, seconds, min(known, at_most), starts[known])
            # The next round carries on, or short rounds would never reach the later hosts.
            starts[known] += result.load.requests + lab.options.connections
            if number:
                rounds[known].append(result)
    rows = [
        [f"{known:,}", *round_cells(results), f"{median(r.site_requests / r.load.requests for r in results):.2f}"]
        + [f"{proxies[known].memory_mib():.1f}"]
        for known, results in rounds.items()
    ]
    print_table(title, ["Hosts known", *ROUND_COLUMNS, "Site requests per request", "RSS, MiB"], rows)
    return rounds


def hosts(lab: Lab) -> Results:
    origin = Origin(lab)
    proxies: dict[int, Politeproxy] = {}
    sizes: dict[int, float] = {}
    for count in lab.options.hosts:
        proxy = proxies[count] = Politeproxy(lab)
        proxy.announce(f"Meeting {count:,} hosts")
        _, before = origin.counts()
        fetch_pages(proxy, count)
        # Read first, because listing the hosts takes memory too.
        sizes[count] = proxy.memory_mib()
        requests, known = origin.counts()[1] - before, proxy.known_hosts()
        if (requests, known) != (2 * count, count):
            raise Failure(f"after {count} hosts, {known} are known and the origin saw {requests} requests")
    rows = [[f"{count:,}", f"{size:.1f}"] for count, size in sizes.items()]
    print_table("Memory after robots.txt and a page from each host", ["Hosts known", "RSS, MiB"], rows)

    hot = min(HOT_HOSTS, *proxies)
    rounds = host_rounds(lab, origin, f"Load on the same {hot} hosts", proxies, hot)
    crawls = host_rounds(lab, origin, "A crawl round all hosts", proxies, max(proxies))
    # wrk does not count the requests that are in flight when it stops.
    extra = max(
        median((r.site_requests - lab.options.connections) / r.load.requests - 1 for r in crawl)
        for crawl in crawls.values()
    )
    costs = [median(result.cpu_us for result in results) for results in rounds.values()]
    results = {f"{count} hosts": size for count, size in sizes.items()}
    return results | growth("hosts growth", costs) | {f"robots.txt round {max(proxies)}": 100 * max(0, extra)}


def exits(lab: Lab) -> Results:
    """The origin plays every exit too, since nginx answers a request that is meant for a proxy."""
    origin = Origin(lab)
    results: Results = {}
    for kind, keys in POOLS.items():
        rounds: dict[Politeproxy, list[Round]] = {}
        for count in lab.options.exits:
            listed = lab.write(f"exits-{count}.txt", "".join(f"{address(index)}:80\n" for index in range(count)))
            rounds[Politeproxy(lab, pool=f'file = "{listed}"\n{keys}')] = []
        start = 0
        for number in range(lab.options.rounds):
            for proxy, measured in rounds.items():
                proxy.announce(f"{kind}, round {number + 1}")
                measured.append(wrk_round(lab, origin, proxy, lab.options.seconds, SESSIONS if keys else 1, start))
            start += max(measured[-1].load.requests for measured in rounds.values()) + lab.options.connections
        rows = [
            [f"{count:,}", *round_cells(measured), f"{proxy.memory_mib():.1f}"]
            for count, (proxy, measured) in zip(lab.options.exits, rounds.items(), strict=True)
        ]
        print_table(kind, ["Exits", *ROUND_COLUMNS, "RSS, MiB"], rows)
        results |= growth(kind, [median(r.cpu_us for r in measured) for measured in rounds.values()])
        for proxy in rounds:
            lab.stop(proxy.process)
    return results


def queue_round(lab: Lab, origin: Origin, proxy: Politeproxy, depth: int) -> tuple[float, float, int]:
    """CPU microseconds per request, requests per second, and the depth seen.

    It samples a running load, because opening and closing the connections would swamp the cost of a deep queue.
    """
    host = address(0)
    wrk = Wrk(lab, proxy, lab.options.seconds + 120, depth + QUEUE_CONCURRENCY)
    wait_until(lambda: proxy.queued(host) >= 0.9 * depth, f"a queue of {depth}")
    time.sleep(1)
    result = measure(origin, proxy, partial(time.sleep, lab.options.seconds))
    seen = proxy.queued(host)
    wrk.stop()
    wait_until(lambda: proxy.queued(host) == 0, "the queue to empty")
    return result.cpu_us, result.load.requests / result.load.seconds, seen


def waiting_memory(lab: Lab, count: int) -> float:
    proxy, host = Politeproxy(lab, QUEUE_CONCURRENCY), address(0)
    proxy.announce(f"Holding {count:,} requests")
    fetch_pages(proxy, 1)
    proxy.admin(f"/api/hosts/{host}/pause", "POST")
    with ExitStack() as stack:
        connections = []
        for _ in range(count):
            connections.append(stack.enter_context(connect(proxy)))
            connections[-1].sendall(page_request(host))
        wait_until(lambda: proxy.queued(host) == count, f"{count} requests to wait")
        size = proxy.memory_mib()
        proxy.admin(f"/api/hosts/{host}/resume", "POST")
        for connection in connections:
            expect_page(connection)
    lab.stop(proxy.process)
    return size


def queue(lab: Lab) -> Results:
    depths = lab.options.depths
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < depths[-1] + 1000:
        raise Failure(f"the hard limit on open files must be {depths[-1] + 1000} or more; or lower --depths")
    origin = Origin(lab)
    proxies = {depth: Politeproxy(lab, QUEUE_CONCURRENCY) for depth in depths}
    rounds: dict[int, list[tuple[float, float, int]]] = {depth: [] for depth in depths}
    for number in range(1, lab.options.rounds + 1):
        for depth, proxy in proxies.items():
            proxy.announce(f"A queue of {depth:,}, round {number}")
            fetch_pages(proxy, 1)
            rounds[depth].append(queue_round(lab, origin, proxy, depth))
    rows, medians = [], []
    for depth, results in rounds.items():
        costs, rates, seen = zip(*results, strict=True)
        rows.append([f"{depth:,}", f"{median(seen):,.0f}", *spread(costs), f"{median(rates):,.0f}"])
        medians.append(median(costs))
    print_table(f"A queue behind {QUEUE_CONCURRENCY} in flight", ["Depth", "Depth seen", *ROUND_COLUMNS[:3]], rows)
    size = waiting_memory(lab, depths[-1])
    print_table("Memory on a paused host", ["Requests waiting", "RSS, MiB"], [[f"{depths[-1]:,}", f"{size:.1f}"]])
    return growth("queue growth", medians) | {f"{depths[-1]} waiting": size}


def memory(lab: Lab) -> Results:
    origin, mib = Origin(lab, tls_hosts=1), lab.options.download_mib
    with (origin.root / "large.bin").open("wb") as sparse:
        sparse.truncate(mib * MIB)
    rows, idle, added = [], [], []
    for scheme in ("HTTP", "HTTPS"):
        proxy = Politeproxy(lab)
        proxy.announce(f"A download over {scheme}")
        time.sleep(2)
        idle.append(proxy.memory_mib())
        trust = trusting(proxy) if scheme == "HTTPS" else None
        # A page comes first, so that code which any request loads is not put down to the download.
        visit(proxy, address(0), trust)
        proxy.reset_peak_memory()
        before, started = proxy.memory_mib(), time.monotonic()
        size = read_slowly(proxy, "/large.bin", trust, READER_MIB_PER_SECOND)
        if size != mib * MIB:
            raise Failure(f"the download had {size} bytes of {mib * MIB}")
        added.append(max(0, proxy.memory_mib("VmHWM") - before))
        rows.append([scheme, *(f"{value:.1f}" for value in (idle[-1], before, added[-1], time.monotonic() - started))])
        lab.stop(proxy.process)
    print_table(
        f"Memory when idle, and in a download of {mib:,} MiB read at up to {READER_MIB_PER_SECOND} MiB/s",
        ["Scheme", "Idle RSS, MiB", "After one page", "Peak added by the download", "Seconds"],
        rows,
    )
    return {"idle": max(idle), f"{mib} MiB download": max(added)}
