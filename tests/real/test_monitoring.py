"""The files under deploy/ for Prometheus and Grafana. Grafana itself is not run."""

import enum
import importlib
import json
import math
import re
import subprocess
import threading
import time
import types
import typing
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import scrapers
from grafana_foundation_sdk.models import dashboard as schema
from grafana_foundation_sdk.models.prometheus import Dataquery
from lab import ROOT, Lab, Nginx, Politeproxy, Tinyproxy, eventually, free_port, program

SETTINGS = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/politeproxy.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
THROTTLING, BLOCKING, DEAD, METERED = "localhost", "127.0.0.1", "127.0.0.2", "127.0.0.5"
SMALL = "127.0.0.6"


def promtool(*arguments, text=None):
    result = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def faults(value, model, path=""):
    """Where JSON departs from a type of Grafana's SDK, whose own `from_json` lets unknown keys and values through."""
    origin, arguments = typing.get_origin(model), typing.get_args(model)
    if model in (object, typing.Any):
        return []
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, choice, path) for choice in arguments), key=len)
    if origin is list and isinstance(value, list):
        return [fault for at, item in enumerate(value) for fault in faults(item, arguments[0], f"{path}/{at}")]
    if origin is dict and isinstance(value, dict):
        return [fault for key, item in value.items() for fault in faults(item, arguments[1], f"{path}/{key}")]
    if hasattr(model, "to_json") and isinstance(value, dict):
        hints = typing.get_type_hints(model)
        fields = {re.sub("_(.)", lambda m: m[1].upper(), name.removesuffix("_val")): hints[name] for name in hints}
        return [
            fault for key, item in value.items() for fault in faults(item, fields.get(key, Unknown), f"{path}/{key}")
        ]
    if origin is typing.Literal:
        fits = value in arguments
    elif isinstance(model, enum.EnumType):
        fits = value in [member.value for member in model]
    else:
        fits = type(value) is model or (model is float and type(value) is int)
    return [] if fits else [f"{path}: {value!r}"]


class Unknown:
    """The type of a key that the SDK does not have. No value fits it."""


def panel_faults(panel):
    plugin = importlib.import_module(f"grafana_foundation_sdk.models.{panel['type']}")
    custom = panel["fieldConfig"]["defaults"].get("custom")
    return (
        faults(panel | {"targets": []}, schema.Panel)
        + faults(panel["targets"], list[Dataquery], "/targets")
        + faults(panel["options"], plugin.Options, "/options")
        + (faults(custom, plugin.FieldConfig, "/custom") if custom else [])
    )


def test_the_dashboard_fits_grafanas_schema():
    rows = [panel for panel in DASHBOARD["panels"] if panel["type"] == "row"]
    assert faults(DASHBOARD | {"panels": rows}, schema.Dashboard) == []
    assert {panel["title"]: found for panel in PANELS if (found := panel_faults(panel))} == {}


@pytest.mark.parametrize(
    "mistake", [{"gridPos": {"w": "8"}}, {"options": {"colorMode": "loud"}}, {"targets": [{"exp": "up"}]}]
)
def test_the_schema_check_finds_a_wrong_type_value_or_key(mistake):
    assert len(panel_faults(PANELS[0] | mistake)) == 1


def test_each_panel_has_a_description_a_unit_and_a_place_of_its_own():
    assert all(panel["description"] and panel["fieldConfig"]["defaults"]["unit"] for panel in PANELS)
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    boxes = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(box["x"] + x, box["y"] + y) for box in boxes for x in range(box["w"]) for y in range(box["h"])]
    assert len(set(cells)) == len(cells) and max(x for x, _ in cells) < 24


def test_the_alerts_pass_their_unit_tests():
    promtool("check", "config", SETTINGS / "prometheus.yml")
    promtool("test", "rules", SETTINGS / "alerts.test.yml")


def filled_in(target, host):
    return target["expr"].replace("$host", host).replace("$__rate_interval", "5m").replace("$__range", "15m")


def assert_panels_show(lab, reported, shown, host=".*"):
    """Runs the dashboard's own queries in promtool.

    `reported` gives each series' value at each instance, as a number or as `+N` for a counter that grows by N a second.
    `shown` gives all that a query must return, by its panel's title and its letter.
    """
    series = [
        {
            "series": "politeproxy_" + name.replace("{", f'{{instance="proxy-{number}",'),
            "values": f"0+{60 * int(value)}x20" if isinstance(value, str) else f"{value}x20",
        }
        for name, values in reported.items()
        for number, value in enumerate(values)
        if value is not None
    ]
    targets = {(panel["title"], target["refId"]): target for panel in PANELS for target in panel["targets"]}
    queries = [
        {
            # promtool compares exactly, and a rate has rounding errors.
            "expr": f"round(({filled_in(targets[key], host)}) * 1e6) / 1e6",
            "eval_time": "20m",
            "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
        }
        for key, samples in shown.items()
    ]
    tests = {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": queries}]}
    promtool("test", "rules", lab.write("panels.test.yml", json.dumps(tests)))


A, B = '{host="a"}', '{host="b"}'
CONNECTED = {"fleet_degraded{}": (0, 0, 0)}


def test_a_fleet_shows_what_it_shares_once_and_adds_up_the_rest(lab):
    reported = CONNECTED | {
        f"host_rate_limit{A}": (5, 5, 5),
        f"host_concurrency_limit{A}": (8, 8, 8),
        f"host_in_flight{A}": (1, 2, 3),
        f"host_queued{A}": (10, 20, 30),
        f"host_pause_seconds{A}": (30, 30, 30),
        f"host_blocked{A}": (0, 0, 0),
        f"site_responses_total{A}": ("+1", "+1", "+2"),
        f"host_pause_seconds{B}": (600, 600, 600),
        f"host_blocked{B}": (1, 1, 1),
        'pool_exits{pool="p",state="up"}': (4, 4, 4),
        "cache_bytes{}": (100, 200, 300),
    }
    shown = {
        ("Queued", "A"): {"{}": 60},
        ("Paused hosts", "A"): {"{}": 1},
        ("Blocked hosts", "A"): {"{}": 1},
        ("Hosts now", "B"): {A: 4},
        ("Hosts now", "C"): {A: 5},
        ("Hosts now", "D"): {A: 60},
        ("Hosts now", "E"): {A: 30, B: 600},
        ("Hosts now", "F"): {A: 0, B: 1},
        ("Rate: achieved and allowed", "A"): {A: 4},
        ("Rate: achieved and allowed", "B"): {A: 5},
        ("In flight and allowed", "A"): {A: 6},
        ("In flight and allowed", "B"): {A: 8},
        ("Pause left", "A"): {A: 30},
        ("Queue", "A"): {A: 60},
        ("Exits", "A"): {'{pool="p",state="up"}': 4},
        ("Cache size", "A"): {"{}": 600},
    }
    assert_panels_show(lab, reported, shown)


@pytest.mark.parametrize(
    ("degraded", "limits"),
    [((0, 0, 1), (4, 4, 2)), ((1, 1, 1), (2, 2, 2)), ((), (2, 2, 2)), ((), (6,)), ((0, 0, 0), (1, 6, 6))],
    ids=["one is cut off", "Redis is down", "no fleet", "one daemon", "one has been idle since the start"],
)
def test_limits_are_added_up_only_where_each_instance_keeps_its_own(lab, degraded, limits):
    budget = '{budget="a part:/x"}'
    reported = {"fleet_degraded{}": degraded, 'budget_info{host="a",budget="a part:/x"}': (1, 1, 1)}
    reported |= {f"host_{name}{A}": limits for name in ("rate_limit", "concurrency_limit", "queued")}
    reported |= {f"budget_{name}{budget}": limits for name in ("rate_limit", "queued")}
    shown = {
        ("Hosts now", "C"): {A: 6},
        ("Rate: achieved and allowed", "B"): {A: 6},
        ("In flight and allowed", "B"): {A: 6},
        ("Budgets now", "C"): {budget: 6},
        ("Budget rate: achieved and allowed", "B"): {budget: 6},
    }
    assert_panels_show(lab, reported, shown)


def test_a_fleets_worst_hosts_and_exits_each_take_one_place(lab):
    reported = {}
    for n in range(1, 13):
        reported[f'host_queued{{host="{n}"}}'] = (n, n, n)
        reported[f'host_error_ratio{{host="{n}"}}'] = (n / 16,) * 3
        reported[f'exit_errors_total{{pool="p",exit="{n}"}}'] = (f"+{n}",) * 3
    shown = {
        ("Queue", "A"): {f'{{host="{n}"}}': 3 * n for n in range(8, 13)},
        ("Error rate by host", "A"): {f'{{host="{n}"}}': n / 16 for n in range(3, 13)},
        ("Failing exits", "A"): {f'{{pool="p",exit="{n}"}}': 3 * n for n in range(3, 13)},
    }
    assert_panels_show(lab, reported, shown)


@pytest.mark.parametrize("host", [".*", "b"])
def test_a_fleets_budgets_show_once_though_a_group_has_several_hosts(lab, host):
    group, quota = '{budget="group:g"}', '{budget="a quota:core"}'
    about_group = '{budget="group:g",kind="group",evidence="Refused together."}'
    about_quota = '{budget="a quota:core",kind="quota",evidence="Published."}'
    reported = CONNECTED | {
        'budget_info{host="a",' + about_group[1:]: (1, 1, 1),
        'budget_info{host="b",' + about_group[1:]: (1, 1, 1),
        'budget_info{host="a",' + about_quota[1:]: (1, 1, 1),
        f"budget_rate_limit{group}": (5, 5, 5),
        f"budget_queued{group}": (1, 2, 3),
        f"budget_pause_seconds{group}": (30, 30, 30),
        f"budget_attempts_total{group}": ("+1", "+1", "+2"),
        f"budget_throttles_total{group}": ("+0", "+1", "+1"),
        # The first instance heard the count long ago, and the last never has.
        f"budget_quota_remaining{quota}": (900, 200, None),
        f"budget_rate_limit{quota}": (9, 2, 10),
        f"budget_queued{quota}": (0, 7, 0),
    }
    shown = {
        ("Budgets now", "A"): {about_group: 6, about_quota: 3},
        ("Budgets now", "B"): {group: 4},
        ("Budgets now", "C"): {group: 5, quota: 2},
        ("Budgets now", "D"): {group: 6, quota: 7},
        ("Budgets now", "E"): {group: 30},
        ("Budgets now", "F"): {quota: 200},
        ("Budgets now", "G"): {group: 2400},
        ("Budget rate: achieved and allowed", "A"): {group: 4},
        ("Budget rate: achieved and allowed", "B"): {group: 5, quota: 2},
        ("Budget queue", "A"): {group: 6, quota: 7},
        ("Budget pause left", "A"): {group: 30},
        ("Quota left", "A"): {quota: 200},
        ("Budget throttles", "A"): {group: 2},
    }
    if host == "b":
        shown = {key: {group: samples[group]} if group in samples else {} for key, samples in shown.items()}
        shown["Budgets now", "A"] = {about_group: 3}
    assert_panels_show(lab, reported, shown, host)


class Prometheus:
    """Runs the shipped settings and alerts, with another target and shorter intervals."""

    def __init__(self, lab, target):
        port = free_port()
        self.url, self.began = f"http://127.0.0.1:{port}", time.time()
        settings = (SETTINGS / "prometheus.yml").read_text()
        assert "politeproxy:4291" in settings
        settings = re.sub(r"_interval: \w+", "_interval: 1s", settings.replace("politeproxy:4291", target))
        lab.write("alerts.yml", (SETTINGS / "alerts.yml").read_text())
        flags = [f"--config.file={lab.write('prometheus.yml', settings)}", f"--web.listen-address=127.0.0.1:{port}"]
        lab.start("prometheus", [program("prometheus"), *flags, "--storage.tsdb.path=data"])
        eventually(lambda: "Server is ready" in (lab.folder / "prometheus.out").read_text())

    def api(self, route, **parameters):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/api/v1/{route}?{urllib.parse.urlencode(parameters)}") as reply:
            return json.load(reply)["data"]

    def series(self, target, host):
        """The labels and finite values that a panel's query gives over the crawl, with its variables filled in."""
        query = filled_in(target, host)
        found = self.api("query_range", query=query, start=self.began, end=time.time(), step=1)["result"]
        return [(item["metric"], [float(v) for _, v in item["values"] if math.isfinite(float(v))]) for item in found]


class Wall(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/robots.txt" else 403)
        if self.path != "/robots.txt":
            self.send_header("Cf-Mitigated", "challenge")
        self.send_header("Content-Length", "0")
        self.end_headers()


class Meter(BaseHTTPRequestHandler):
    def do_GET(self):
        is_missing = self.path.startswith(("/robots.txt", "/missing"))
        self.send_response(404 if is_missing else 200)
        if not is_missing:
            for name, value in {"Resource": "core", "Limit": 5000, "Remaining": 4321, "Reset": 600}.items():
                self.send_header(f"X-RateLimit-{name}", value)
        self.send_header("Content-Length", "0")
        self.end_headers()


class OneWorker(BaseHTTPRequestHandler):
    worker = threading.Lock()

    def do_GET(self):
        with self.worker:
            time.sleep(0 if self.path == "/robots.txt" else 0.2)
        self.send_response(404 if self.path == "/robots.txt" else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def crawl_until_felt(proxy, url):
    def work(worker):
        for page in range(40):
            if "politeproxy_host_spare_workers{" in proxy.get("/metrics"):
                return
            scrapers.curl([f"{url}/{worker}/{page}"], proxy.environment())

    with ThreadPoolExecutor(6) as workers:
        list(workers.map(work, range(6)))


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    """A proxy and its Prometheus, after throttles, a block, a quota, 404s, a small and a dead site, and the cache."""
    lab = Lab(tmp_path_factory.mktemp("monitoring"))
    wall, meter = ThreadingHTTPServer((BLOCKING, 0), Wall), ThreadingHTTPServer((METERED, 0), Meter)
    small = ThreadingHTTPServer((SMALL, 0), OneWorker)
    with ThreadPoolExecutor() as threads, wall, meter, small:
        for server in (wall, meter, small):
            threads.submit(server.serve_forever, 0.05)
        try:
            site, dead_exit = Nginx(lab, 5, burst=1), f"http://127.0.0.1:{free_port()}"
            settings = f"""
                [defaults]
                start_rate = 20
                max_rate = 20
                cache = '1h'
                block_cooldown = '1h'
                max_attempts = 20
                [[hosts]]
                match = ['{THROTTLING}']
                pool = 'mixed'
                [[hosts]]
                match = ['{DEAD}']
                max_attempts = 1
                [[hosts]]
                match = ['127.0.0.3']
                pool = 'dead'
                [[pools]]
                name = 'mixed'
                proxies = ['{Tinyproxy(lab).url}', '{dead_exit}']
                [[pools]]
                name = 'dead'
                proxies = ['{dead_exit}']
            """
            proxy = Politeproxy(lab, settings)
            prometheus = Prometheus(lab, proxy.admin)
            crawl_until_felt(proxy, f"http://{SMALL}:{small.server_port}")
            scrapers.curl([f"http://{METERED}:{meter.server_port}/missing/{n}" for n in range(30)], proxy.environment())
            # Twice, since `rate` sees nothing of a counter until it has been scraped and then grown. The first turn
            # fills the seconds that Prometheus takes to find its target.
            for turn in range(2):
                pages = [f"{site.url('http')}/{turn}-{n}" for n in range(20)]
                hosts = (BLOCKING, DEAD, "127.0.0.3")
                failures = [f"http://{host}:{wall.server_port}/{turn}" for host in hosts]
                metered = [f"http://{METERED}:{meter.server_port}/{turn}"]
                scrapers.curl(failures + metered + pages + pages, proxy.environment())
                wait_for_a_scrape(prometheus)
            scrapers.run([program("curl"), "-fsS", "-X", "POST", f"{proxy.admin}/api/hosts/127.0.0.4/pause"], {})
            wait_for_a_scrape(prometheus)
            time.sleep(1)  # one step of a range query, or the last scrape may fall after its last point
            yield proxy, prometheus
        finally:
            wall.shutdown()
            meter.shutdown()
            small.shutdown()
            lab.stop()


def wait_for_a_scrape(prometheus):
    now = time.time()
    eventually(lambda: prometheus.api("query", query=f"timestamp(up) > {now} and up == 1")["result"])


def test_the_metrics_pass_promtool(crawl):
    proxy, _ = crawl
    promtool("check", "metrics", text=proxy.get("/metrics"))


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_each_query_of_a_panel_gives_data(crawl, panel):
    _, prometheus = crawl
    for target in panel["targets"]:
        series = prometheus.series(target, ".*")
        values = [value for _, values in series for value in values]
        # A query with a fallback gives 0 even if its metric is misspelt.
        assert any(values) if "vector(0)" in target["expr"] else values, target["expr"]
        legend = set(re.findall("{{(.*?)}}", target.get("legendFormat", "")))
        assert all(legend <= labels.keys() for labels, _ in series), target["expr"]


def test_the_host_variable_lists_the_hosts_and_narrows_the_panels(crawl):
    _, prometheus = crawl
    (variable,) = (variable for variable in DASHBOARD["templating"]["list"] if variable["name"] == "host")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert {THROTTLING, BLOCKING, DEAD} <= set(prometheus.api(f"label/{label}/values", **{"match[]": metric}))
    series = [item for panel in PANELS for target in panel["targets"] for item in prometheus.series(target, THROTTLING)]
    assert {labels["host"] for labels, _ in series if "host" in labels} == {THROTTLING}


def test_a_published_quota_shows_with_its_count_and_its_evidence(crawl):
    _, prometheus = crawl
    panels, name = {panel["title"]: panel for panel in PANELS}, f"{METERED} quota:core key:none"
    ((labels, _),) = prometheus.series(panels["Budgets now"]["targets"][0], METERED)
    assert (labels["budget"], labels["kind"]) == (name, "quota") and "X-RateLimit-Resource" in labels["evidence"]
    ((labels, values),) = prometheus.series(panels["Quota left"]["targets"][0], METERED)
    assert (labels, set(values)) == ({"budget": name}, {4321})


def test_a_small_site_shows_with_its_evidence(crawl):
    _, prometheus = crawl
    panels = {panel["title"]: panel for panel in PANELS}
    shown = prometheus.series(panels["Sites that feel the crawl"]["targets"][0], SMALL)
    assert shown and all("all that the site can spare" in labels["evidence"] for labels, _ in shown)
    causes = prometheus.series(panels["What holds the chosen hosts"]["targets"][0], SMALL)
    assert "share" in {labels["cause"] for labels, _ in causes}


def test_the_alerts_notice_what_the_crawl_met(crawl):
    _, prometheus = crawl

    def raised():
        labels = [alert["labels"] for alert in prometheus.api("alerts")["alerts"]]
        return {(label["alertname"], label.get("host") or label.get("pool")) for label in labels}

    expected = {
        ("PoliteproxyHostBlocked", BLOCKING),
        ("PoliteproxyErrorRateRising", BLOCKING),
        ("PoliteproxyPoolDown", "dead"),
    }
    eventually(lambda: expected <= raised())
    assert ("PoliteproxyPoolDown", "mixed") not in raised()
