"""deploy/compose.yaml, with every service but Grafana running."""

import json
import secrets
from collections import Counter
from urllib.parse import quote

import pytest
import yaml
from containers import ROOT, Compose, attempt, eventually, free_port, http, inspect, logs, run, wait

PAGES = 60
HOSTS = ("shop.test", "news.test")


@pytest.fixture(scope="module")
def stack(images, tmp_path_factory):
    """The stack, once its scraper has ended."""
    ports = {name: free_port() for name in ("PROXY_PORT", "ADMIN_PORT", "PROMETHEUS_PORT")}
    example = {"PAGES": PAGES, "EXAMPLE_SUBNET": f"10.243.{secrets.randbelow(256)}.0/28"}
    compose = Compose(tmp_path_factory.mktemp("stack"), images | ports | example)
    try:
        compose("up", "--detach", "--no-build", "scraper", "prometheus")
        wait(compose.container("scraper"))
        compose.site_log = logs(compose.container("site"))
        yield compose
    finally:
        compose("down", "--volumes")


def in_scraper(stack, code):
    return stack("run", "--rm", "--no-deps", "-T", "scraper", "python3", "-c", code)


def query(stack, expression):
    reply = http(stack.variables["PROMETHEUS_PORT"], f"/api/v1/query?query={quote(expression)}")
    return json.loads(reply)["data"]["result"]


def test_the_scraper_gets_every_page_though_the_site_refuses_some(stack):
    scraper = stack.container("scraper")
    pages = [f"200 http://{host}:8080/{page or ''}" for host in HOSTS for page in range(PAGES)]
    assert sorted(logs(scraper).splitlines()) == sorted(["200 https://politeproxy.invalid/", *pages])
    assert wait(scraper) == 0
    assert 0 < stack.site_log.count("429 ") < 0.2 * len(pages)


def test_prometheus_agrees_with_the_site_and_has_the_alerts(stack):
    def scraped():
        series = query(stack, f"politeproxy_site_responses_total{{host=~'{'|'.join(HOSTS)}'}} > 0")
        return {f"{one['metric']['code']} {one['metric']['host']}": int(one["value"][1]) for one in series}

    eventually(lambda: scraped() == Counter(line.split("/")[0] for line in stack.site_log.splitlines()))
    assert json.loads(http(stack.variables["PROMETHEUS_PORT"], "/api/v1/rules"))["data"]["groups"]


def test_the_scraper_has_the_certificate_and_the_bundle_and_no_key(stack):
    mounts = [(mount["Destination"], mount["RW"]) for mount in inspect(stack.container("scraper"))["Mounts"]]
    assert mounts == [("/shared", False)]
    code = "import json, pathlib; print(json.dumps({p.name: p.read_text() for p in pathlib.Path('/shared').iterdir()}))"
    files = json.loads(in_scraper(stack, code))
    assert files.keys() == {"ca.pem", "ca-bundle.pem"}
    assert files["ca.pem"] == http(stack.variables["ADMIN_PORT"], "/ca.pem")
    assert files["ca.pem"] in files["ca-bundle.pem"]
    assert files["ca-bundle.pem"].count("BEGIN CERTIFICATE") > 100
    assert not any("PRIVATE KEY" in text for text in files.values())


def test_the_scraper_has_no_route_out(stack):
    networks = inspect(stack.container("scraper"))["NetworkSettings"]["Networks"]
    assert [inspect(network)["Internal"] for network in networks] == [True]


def test_the_published_proxy_reaches_the_site_and_no_other_private_address(stack):
    def get(url):
        proxy = f"http://127.0.0.1:{stack.variables['PROXY_PORT']}"
        outcome = "%{http_code} %header{politeproxy-reason}"
        return run("curl", "-sS", "--noproxy", "", "-x", proxy, "-o", "/dev/null", "-w", outcome, url)

    site = inspect(stack.container("site"))["NetworkSettings"]["Networks"].popitem()[1]["IPAddress"]
    assert get(f"http://{site}:8080/") == "404"  # the site's answer to a name that it does not have
    assert get("http://prometheus:9090/") == "403 destination-denied"


def test_the_stack_passes_the_token_on_and_keeps_its_state(stack):
    ca = http(stack.variables["ADMIN_PORT"], "/ca.pem")
    pause = ("politeproxy", "pause", "other.test")
    assert "admin_token" in attempt("docker", "exec", stack.container("politeproxy"), *pause).stderr
    stack("rm", "--stop", "--force", "politeproxy")
    stack.variables["POLITEPROXY_ACCESS__ADMIN_TOKEN"] = "secret"
    stack("up", "--detach", "--no-build", "politeproxy")
    proxy = stack.container("politeproxy")
    eventually(lambda: attempt("docker", "exec", proxy, *pause).returncode == 0)
    assert http(stack.variables["ADMIN_PORT"], "/ca.pem") == ca


def test_ports_are_on_loopback_and_grafana_has_its_files():
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    grafana = services["grafana"]
    mounts = {inside: ROOT / "deploy" / ours for ours, inside, _ in (line.split(":") for line in grafana["volumes"])}
    assert all(path.is_dir() for path in mounts.values())
    folder, name = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"].rsplit("/", 1)
    assert (mounts[folder] / name).is_file()
