"""The add-on puts a paused host's requests back in a shared queue, whatever priorities that can hold."""

from types import SimpleNamespace

import pytest
from lab import ROOT
from scrapy import Request


class Queue:
    def __init__(self, lowest, refusal):
        self.requests, self.lowest, self.refusal = [], lowest, refusal

    def enqueue_request(self, request):
        if request.priority >= self.lowest:
            self.requests.append(request)
            return True
        if self.refusal == "error":
            raise OverflowError
        return self.refusal == "silent"

    def next_request(self):
        self.requests.sort(key=lambda request: -request.priority)
        return self.requests.pop(0) if self.requests else None


@pytest.fixture
def lend(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    from politeproxy.scrapy._hosts import Hosts
    from politeproxy.scrapy._lender import Lender

    def lend(queue, pauses, priorities):
        hosts = Hosts(8, {})
        downloader = SimpleNamespace(active=set(), get_slot_key=lambda request: request.meta["host"])
        for host, priority in priorities.items():
            hosts[host].close(pauses.get(host, 0))
            queue.requests.append(Request("data:,", priority=priority, meta={"host": host}))
        return Lender(queue, hosts, downloader)

    return lend


@pytest.mark.parametrize(("lowest", "refusal"), [(-128, "silent"), (0, "false"), (0, "error"), (100, "false")])
def test_a_queue_with_bounded_priorities_loses_no_request(lend, lowest, refusal):
    lender = lend(Queue(lowest, refusal), {"paused": 86_400}, {"paused": 5})
    assert [lender.borrow(now) for now in (0, 10)] == [None, None]
    hosts = lender._hosts
    request = hosts.take_due(86_400, ()) or lender.borrow(86_400)
    assert (request.priority, request.dont_filter, request.meta) == (5, False, {"host": "paused"})
    assert hosts.parked == 0 and lender.borrow(86_410) is None


def test_paused_requests_go_behind_all_others_and_the_sooner_due_come_first(lend):
    queue = Queue(-128, "silent")
    lender = lend(queue, {"long": 3600, "short": 30}, {"long": 90, "short": 0, "open": -50})
    assert lender.borrow(0).meta["host"] == "open"
    requests = [queue.next_request(), queue.next_request()]
    assert [request.meta["host"] for request in requests] == ["short", "long"]
    assert all(-50 - 16 <= request.priority < -50 for request in requests)
