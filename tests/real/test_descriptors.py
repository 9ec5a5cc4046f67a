import http.client
import json
import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from lab import Microsocks, Nginx, Politeproxy, eventually

FAST = "[defaults]\nadaptive = false\nstart_rate = 1000\nmax_rate = 1000\nstart_concurrency = 8\n"


def start_proxy(lab, settings):
    proxy = Politeproxy(lab, settings)
    address = urlsplit(proxy.url)
    return proxy, (address.hostname, address.port), lab.processes[-1].pid


def ask(client, url):
    client.request("GET", url)
    response = client.getresponse()
    response.read()
    return response.status, response.getheader("Politeproxy-Reason")


def test_the_daemon_raises_its_own_soft_limit(lab):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        _, _, pid = start_proxy(lab, "")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(pid, resource.RLIMIT_NOFILE)[0] > 256


@pytest.mark.parametrize("is_pooled", [False, True])
def test_with_no_descriptor_left_nobody_is_blamed_and_the_daemon_recovers(lab, is_pooled):
    url = Nginx(lab, 1000, burst=1000).url("http")
    upstream = f"upstream = '{Microsocks(lab).url}'\n" if is_pooled else ""
    proxy, address, pid = start_proxy(lab, upstream + FAST)
    client = http.client.HTTPConnection(*address, timeout=60)
    assert ask(client, "http://politeproxy.invalid/")[0] == 200
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (40, 40))
    idlers = [socket.create_connection(address) for _ in range(40)]
    eventually(lambda: {str(number) for number in range(40)} <= set(os.listdir(f"/proc/{pid}/fd")))

    assert ask(client, f"{url}/refused") == (503, "overloaded")

    for idler in idlers:
        idler.close()
    eventually(lambda: ask(client, f"{url}/served") == (200, None))
    host = json.loads(proxy.get("/api/hosts/localhost"))
    assert (host["error_ratio"], host["pause_seconds"]) == (0, 0)
    assert not any(proxy.metric("site_errors_total", "kind").values())
    assert not is_pooled or [(exit["state"], exit["errors"]) for exit in proxy.exits()] == [("up", 0)]


def test_more_clients_than_descriptors_are_all_served(lab):
    url = Nginx(lab, 10_000, burst=1000).url("http")
    proxy, address, pid = start_proxy(lab, FAST)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (64, 64))
    clients = [http.client.HTTPConnection(*address, timeout=120) for _ in range(150)]
    for client in clients:
        client.connect()

    def fetch(client):
        """Comes back once told to, as a scraper does."""
        for _ in range(40):
            outcome = ask(client, f"{url}/{id(client)}")
            client.close()
            if outcome != (503, "overloaded"):
                return outcome

    with ThreadPoolExecutor(len(clients)) as threads:
        assert set(threads.map(fetch, clients)) == {(200, None)}
    assert not any(proxy.metric("site_errors_total", "kind").values())
