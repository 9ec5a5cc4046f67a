"""The files under deploy/ for Prometheus and Grafana. Grafana itself is not run."""

import enum
import importlib
import json
import math
import re
import subprocess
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
THROTTLING, BLOCKING, DEAD = "localhost", "127.0.0.1", "127.0.0.2"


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
        eventually(lambda: self.api("query", query="up == 1")["result"])

    def api(self, route, **parameters):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/api/v1/{route}?{urllib.parse.urlencode(parameters)}") as reply:
            return json.load(reply)["data"]

    def series(self, target, host):
        """The labels and finite values that a panel's query gives over the crawl, with its variables filled in."""
        query = target["expr"].replace("$host", host).replace("$__rate_interval", "5m").replace("$__range", "15m")
        found = self.api("query_range", query=query, start=self.began, end=time.time(), step=1)["result"]
        return [(item["metric"], [float(v) for _, v in item["values"] if math.isfinite(float(v))]) for item in found]


class Wall(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/robots.txt" else 403)
        if self.path != "/robots.txt":
            self.send_header("Cf-Mitigated", "challenge")
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    """A proxy and its Prometheus, after a crawl that met throttles, a block, a dead site, a dead exit and the cache."""
    lab = Lab(tmp_path_factory.mktemp("monitoring"))
    with ThreadPoolExecutor() as threads, ThreadingHTTPServer((BLOCKING, 0), Wall) as wall:
        threads.submit(wall.serve_forever)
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
            # Twice, since `rate` sees nothing of a counter until it has been scraped and then grown.
            for turn in range(2):
                pages = [f"{site.url('http')}/{turn}-{n}" for n in range(20)]
                hosts = (BLOCKING, DEAD, "127.0.0.3")
                failures = [f"http://{host}:{wall.server_port}/{turn}" for host in hosts]
                scrapers.curl(failures + pages + pages, proxy.environment())
                wait_for_a_scrape(prometheus)
            scrapers.run([program("curl"), "-fsS", "-X", "POST", f"{proxy.admin}/api/hosts/127.0.0.4/pause"], {})
            wait_for_a_scrape(prometheus)
            time.sleep(1)  # one step of a range query, or the last scrape may fall after its last point
            yield proxy, prometheus
        finally:
            wall.shutdown()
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
