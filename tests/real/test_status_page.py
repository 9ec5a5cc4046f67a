"""The status page, as the binary serves it, in Chromium."""

import datetime
import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import scrapers
from fleet_lab import Redis, Site, fleet_of
from lab import Nginx, Politeproxy, Tinyproxy, eventually, free_port, program
from playwright.sync_api import expect, sync_playwright
from trap_site import TrapSite

FAST = "[defaults]\nstart_rate = 50\nmax_rate = 50\n"
MARKUP = "<img src=x onerror=alert(1)>"
# Stands for a public name. Chromium maps it to loopback, and looks no name up.
PUBLIC_NAME = "status.example"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    rules = f"--host-resolver-rules=MAP {PUBLIC_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[rules, "--no-proxy-server"])


@pytest.fixture
def page(browser):
    """Fails the test if the script throws, or the page breaks its Content-Security-Policy."""
    page, errors = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


def visit(page, proxy):
    page.goto(f"http://{proxy.admin}/")
    expect(page.locator("#connection")).to_have_text("live")


def post(proxy, path):
    connection = http.client.HTTPConnection(proxy.admin)
    connection.request("POST", f"/api/hosts/{path}")
    assert connection.getresponse().status == 200
    connection.close()


def report(proxy, host):
    return json.loads(proxy.get(f"/api/hosts/{host}"))


def cell(page, host, name):
    return page.locator(f'#hosts [data-key="{host}"] .{name}')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def names(page):
    return page.locator("#hosts .host")


def test_an_empty_page_fills_as_a_crawl_goes_on_and_says_when_the_proxy_is_gone(lab, page):
    site, proxy, fetched = Nginx(lab, 5, burst=1), Politeproxy(lab, FAST), []
    page.on("request", lambda request: fetched.append(request.url))
    visit(page, proxy)
    expect(page.get_by_text("No requests yet")).to_be_visible()
    expect(page.locator("#exits-up")).to_be_hidden()

    assert scrapers.curl([f"{site.url('http')}/{n}" for n in range(12)], proxy.environment()) == ["200"] * 12
    expect(cell(page, "localhost", "totals")).to_have_text("12 pages")
    expect(page.get_by_text("No requests yet")).to_be_hidden()
    expect(cell(page, "localhost", "errors")).to_have_text(re.compile(r"^[1-9][\d.]*%$"))
    expect(cell(page, "localhost", "allowed")).to_have_text(re.compile(r"^/ [\d.]+ per s$"))
    for bars in ("attempts", "failures"):
        expect(cell(page, "localhost", bars)).to_be_visible()
    assert all(url.startswith(f"http://{proxy.admin}/") for url in fetched)

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()
    lab.stop()
    expect(page.locator("#connection")).to_have_text("unreachable")
    expect(names(page)).to_have_text(["localhost"])


def test_sorting_and_searching(lab, page):
    proxy = Politeproxy(lab, "")
    a, b, c = "127.0.0.11", "127.0.0.12", "127.0.0.23"
    for path in (f"{a}/pause?for=10m", f"{b}/pause", f"{b}/resume", f"{c}/pause?for=2h"):
        post(proxy, path)
    visit(page, proxy)
    expect(names(page)).to_have_text([a, c, b])
    for column, order in [("Host", [a, b, c]), ("Host", [c, b, a]), ("Pause left", [c, a, b])]:
        press(page, column)
        expect(names(page)).to_have_text(order)
    expect(page.locator("[aria-sort=descending]")).to_have_text("Pause left")
    for button in page.locator("[data-sort]").all():
        with page.expect_response(re.compile(f"sort=-?{button.get_attribute('data-sort').lstrip('-')}&")) as answer:
            button.click()
        assert answer.value.ok

    press(page, "Host")
    for search, found in [("0.1", [a, b]), ("operator", [a, c]), (" IDLE ", [b]), ("a&limit=9#", [])]:
        page.get_by_label("Search").fill(search)
        expect(names(page)).to_have_text(found)
    expect(page.get_by_text("No host matches")).to_be_visible()
    press(page, "2 Paused")
    expect(names(page)).to_have_text([a, c])


def test_pause_holds_requests_and_resume_lets_them_go(lab, page):
    site, proxy = Nginx(lab, 1000, burst=1000), Politeproxy(lab, FAST)
    scrapers.curl([f"{site.url('http')}/first"], proxy.environment())
    visit(page, proxy)
    press(page, "pause localhost")
    expect(cell(page, "localhost", "pause")).to_have_text("until resumed")
    with ThreadPoolExecutor() as threads:
        crawl = threads.submit(scrapers.curl, [f"{site.url('http')}/held"], proxy.environment())
        expect(cell(page, "localhost", "queued")).to_have_text("1")
        assert "/held" not in site.log.read_text()
        press(page, "resume localhost")
        assert crawl.result() == ["200"]

    page.get_by_label("Pauses last").select_option("10 minutes")
    press(page, "pause localhost")
    countdown = cell(page, "localhost", "pause")
    expect(countdown).to_have_text(re.compile(r"^9 min \d+ s$"))
    expect(countdown).not_to_have_text(countdown.inner_text())
    expect(cell(page, "localhost", "action")).to_be_focused()


def test_a_blocked_host_can_be_resumed(lab, page):
    site, proxy = Nginx(lab, 1000, burst=1000), Politeproxy(lab, FAST + "block_text = ['are-you-human']")
    scrapers.curl([f"{site.url('http')}/are-you-human"], proxy.environment())
    visit(page, proxy)
    expect(cell(page, "localhost", "state")).to_have_text("blocked")
    press(page, "resume localhost")
    expect(cell(page, "localhost", "state")).to_have_text(re.compile("active|idle"))


def test_pools_and_tunnelled_hosts(lab, page):
    site, exits = Nginx(lab, 1000, burst=1000), [Tinyproxy(lab).url, f"http://127.0.0.1:{free_port()}"]
    proxy = Politeproxy(lab, f"{FAST}https = 'tunnel'\npool = 'p'\n[[pools]]\nname = 'p'\nproxies = {exits}")
    tunnelled = [f"https://127.0.0.1:{site.ports['https']}/"]
    assert scrapers.curl(tunnelled, proxy.environment() | {"CURL_CA_BUNDLE": str(site.certificate)}) == ["200"]
    pages = [f"{site.url('http')}/{n}" for n in range(10)]
    eventually(lambda: scrapers.curl(pages, proxy.environment()) and proxy.exits()[1]["state"] == "ejected")
    visit(page, proxy)
    expect(cell(page, "127.0.0.1", "tunnelled")).to_be_visible()
    expect(cell(page, "localhost", "tunnelled")).to_be_hidden()
    press(page, "1 Tunnelled")
    expect(names(page)).to_have_text(["127.0.0.1"])
    expect(page.locator("#pools .health")).to_have_text("1 of 2 up")
    expect(page.locator("#pools .state")).to_have_text(["up", "ejected"])
    expect(page.locator("#pools .last-error").last).to_contain_text("refused")
    assert "secret" not in page.content()


def quota(name, remaining):
    fields = {"Resource": name, "Limit": 90_000, "Remaining": remaining, "Reset": 900}
    return 200, {f"X-RateLimit-{field}": value for field, value in fields.items()}


def send(lab, proxy, url):
    """Asks for a page, and keeps the connection open until the test ends."""
    connection = http.client.HTTPConnection(proxy.url.removeprefix("http://"), timeout=30)
    lab.cleanup.callback(connection.close)
    connection.request("GET", url, headers={"Politeproxy-Max-Wait": "3600"})
    return connection


def test_each_budget_shows_its_figures_and_those_that_hold_requests_are_marked(lab, page):
    site = Site(lab, {"/items": quota("core", 81_234), "/search": quota("search", 0)}.get)
    rule = "[[hosts]]\nmatch = ['127.0.0.1']\npath = '/export'\nmax_rate = 0.002"
    proxy = Politeproxy(lab, f"{FAST}robots = 'ignore'\ncache = 'off'\n{rule}")
    for path in ("/export/1", "/items", "/search"):
        assert send(lab, proxy, site.url + path).getresponse().status == 200
    for path in ("/export/2", "/export/3", "/search"):
        send(lab, proxy, site.url + path)
    post(proxy, "127.0.0.2/pause")
    visit(page, proxy)

    def column(name):
        return page.locator(f"#hosts .budget .{name}")

    published = "The site names this quota in X-RateLimit-Resource, for requests with no credential."
    minutes = re.compile(r"^1[45] min \d+ s$")
    for name, texts in {
        "queued": ["2", "0", "1"],
        "owner": ["Budget of 127.0.0.1:"] * 3,
        "scope": ["/export", "core", "search"],
        "kind": ["Path with your own rule", "Quota that the site publishes", "Quota that the site publishes"],
        "state": ["limiting", "", "paused"],
        "constraint": ["ceiling", "", "quota"],
        "evidence": ["A host rule sets a pace for /export.", published, published],
        "allowed": ["up to 0.002 per s", "up to 50 per s", "up to 50 per s"],
        "quota": ["", "81,234 left", "0 left"],
        "reset": ["", *[re.compile(r"^resets in 1[45] min \d+ s$")] * 2],
        "pause": ["", "", minutes],
    }.items():
        expect(column(name)).to_have_text(texts)
    expect(page.locator(".holds .scope")).to_have_text(["/export", "search"])
    expect(cell(page, "127.0.0.1", "queued")).to_have_text("3")
    expect(page.locator("#hosts .host, #hosts .scope")).to_have_text(
        ["127.0.0.2", "127.0.0.1", "/export", "core", "search"]
    )

    page.set_viewport_size({"width": 390, "height": 800})
    expect(column("evidence").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_of_many_budgets_those_that_hold_requests_are_listed_first(lab, page):
    site = Site(lab, lambda path: quota(path[1:], 0 if path == "/g" else 80_000))
    proxy = Politeproxy(lab, f"{FAST}robots = 'ignore'")
    for name in "abcdefg":
        assert send(lab, proxy, f"{site.url}/{name}").getresponse().status == 200
    visit(page, proxy)
    scopes = page.locator("#hosts .scope")
    expect(scopes).to_have_text(list("abcdg"))
    press(page, "Show all 7 budgets of 127.0.0.1")
    expect(scopes).to_have_text(list("abcdefg"))
    expect(page.get_by_role("button", expanded=True)).to_be_focused()
    page.keyboard.press("Enter")
    expect(scopes).to_have_count(5)


def test_text_stays_text(lab, page):
    """The daemon accepts no such host, so its answers are altered on their way to the page."""
    site = Site(lab, lambda path: quota("core", 80_000))
    proxy = Politeproxy(lab, "[defaults]\npool = 'direct'\n[[pools]]\nname = 'p'\nproxies = ['http://127.0.0.1:9']")
    assert send(lab, proxy, site.url).getresponse().status == 200

    def marked(fields):
        return {key: MARKUP if value is None or isinstance(value, str) else value for key, value in fields.items()}

    def alter(route):
        path = route.request.url.removeprefix(f"http://{proxy.admin}")
        route.fulfill(body=json.dumps(json.loads(proxy.get(path), object_hook=marked)))

    page.route("**/api/**", alter)
    visit(page, proxy)
    for name in ("host", "explanation", "scope", "kind", "evidence", "name", "exit", "last-error"):
        expect(page.locator(f"main .{name}")).to_have_text(MARKUP)
    expect(page.locator("main .constraint")).to_have_text([MARKUP] * 2)
    expect(page.locator("img")).to_have_count(0)
    page.unroute_all(behavior="ignoreErrors")


def test_a_page_on_another_origin_cannot_pause_a_host(lab, page):
    proxy = Politeproxy(lab, "")
    url = f"http://{proxy.admin}/api/hosts/127.0.0.2/pause"
    site = Nginx(lab, 1000, burst=1000, files={"form.html": f"<form method=post action={url}><button>Go</button>"})
    page.goto(f"http://127.0.0.1:{site.ports['http']}/form.html")
    # This resolves only if the proxy answered, so the browser did send it.
    page.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors'}).then(() => {})", url)
    with page.expect_response(url) as answer:
        press(page, "Go")
    assert answer.value.status == 403
    assert json.loads(proxy.get("/api/hosts")) == []


def test_a_change_asks_for_the_token_until_it_is_right(lab, page):
    site, proxy = Nginx(lab, 1000, burst=1000), Politeproxy(lab, "[access]\nadmin_token = 'open-sesame'")
    scrapers.curl([f"{site.url('http')}/"], proxy.environment())
    visit(page, proxy)
    press(page, "pause localhost")
    press(page, "Cancel")
    press(page, "pause localhost")
    page.locator("#token").fill("wrong")
    press(page, "Continue")
    expect(page.get_by_role("dialog")).to_contain_text("refused")
    assert report(proxy, "localhost")["state"] != "paused"
    page.locator("#token").fill("open-sesame")
    page.keyboard.press("Enter")
    expect(cell(page, "localhost", "state")).to_have_text("paused")
    page.reload()
    press(page, "resume localhost")
    expect(cell(page, "localhost", "action")).to_have_text("Pause")


def test_a_host_leads_to_its_requests_and_a_pause_to_the_response_that_caused_it(lab, page):
    answers = {"/gone": (404, {}), "/limited?key=hunter2": (429, {"Retry-After": 900, "X-Limit-Note": MARKUP})}
    site, proxy = Site(lab, answers.get), Politeproxy(lab, f"{FAST}robots = 'ignore'")
    for path in ("/first", "/gone"):
        send(lab, proxy, site.url + path).getresponse()
    send(lab, proxy, f"{site.url}/limited?key=hunter2")
    visit(page, proxy)
    expect(cell(page, "127.0.0.1", "state")).to_have_text("paused")
    send(lab, proxy, f"{site.url}/held")
    panel = page.get_by_role("region", name="Requests")
    limited = re.compile(re.escape(f"GET {site.url}/limited?key=REDACTED-") + "[0-9a-f]{16}$")

    page.get_by_role("link", name="127.0.0.1", exact=True).click()
    expect(panel.locator(".outcome")).to_have_text(["waiting", "404 not-found", "200", "waiting"])
    panel.get_by_role("link", name="Failures").click()
    expect(panel.locator(".url")).to_have_text([f"GET {site.url}/gone"])
    panel.get_by_text(f"{site.url}/gone").click()
    expect(panel.get_by_text("The site has no such page.")).to_be_visible()
    panel.get_by_role("link", name="Pauses, cuts and blocks").click()
    expect(panel.locator(".url")).to_have_text([limited])

    def shows_the_cause():
        expect(panel.locator(".url")).to_have_text([limited])
        expect(panel.get_by_text(f"x-limit-note: {MARKUP}")).to_be_visible()
        expect(panel.get_by_text(re.compile(r"This paused 127.0.0.1 for 90\d"))).to_be_visible()

    panel.get_by_role("link", name="In progress").click()
    panel.get_by_text("/held").click()
    panel.get_by_role("link", name="because of this response").click()
    shows_the_cause()
    panel.get_by_role("link", name="Close the requests").click()
    expect(panel).to_be_hidden()
    page.get_by_role("link", name="why?").click()
    shows_the_cause()
    page.reload()
    shows_the_cause()
    assert "hunter2" not in page.content() and page.locator("img").count() == 0


def test_requests_need_the_token_and_an_observed_host_shows_its_findings(lab, page):
    site = Site(lab, lambda path: (429, {"Retry-After": 900}))
    proxy = Politeproxy(lab, "[defaults]\nobserve = true\nrobots = 'ignore'\n[access]\nadmin_token = 'open-sesame'")
    for path in ("/1", "/2"):
        send(lab, proxy, site.url + path).getresponse()
    visit(page, proxy)
    page.get_by_role("link", name="127.0.0.1", exact=True).click()
    expect(page.locator("#requests .observed")).to_contain_text("2 refused with 429 or the like · 0 blocked · 1 sent")
    expect(page.locator("#requests .url")).to_have_count(0)
    press(page, "Enter the token")
    page.locator("#token").fill("open-sesame")
    press(page, "Continue")
    expect(page.locator("#requests .gist").first).to_contain_text("sent into a Retry-After")
    page.goto(f"http://{proxy.admin}/#request=0")
    expect(page.get_by_text("No such request is kept")).to_be_visible()


def test_under_a_public_name_even_reading_needs_the_token(lab, page):
    proxy = Politeproxy(lab, "[access]\nadmin_token = 'open-sesame'")
    page.goto(f"http://{proxy.admin.replace('127.0.0.1', PUBLIC_NAME)}/")
    expect(page.locator("#connection")).to_have_text("refused")
    press(page, "Enter the token")
    page.locator("#token").fill("open-sesame")
    press(page, "Continue")
    expect(page.locator("#connection")).to_have_text("live")


def test_ten_thousand_hosts_are_paged_sorted_and_searched(lab, page):
    proxy = Politeproxy(lab, "")
    hosts = sorted(f"127.1.{n // 100}.{n % 100}" for n in range(10_000))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda host: post(proxy, f"{host}/pause"), hosts))
    sizes = []
    page.on("response", lambda response: sizes.append(int(response.headers["content-length"])))
    visit(page, proxy)
    expect(page.locator("#range")).to_have_text("1–50 of 10,000")
    press(page, "Next page")
    expect(names(page)).to_have_text(hosts[50:100])
    press(page, "Host")
    press(page, "Host")
    expect(names(page)).to_have_text(hosts[:-51:-1])
    page.get_by_label("Search").press_sequentially("1.73.42")
    expect(names(page)).to_have_text(["127.1.73.42"])
    press(page, "resume 127.1.73.42")
    expect(page.locator("[data-search=paused] b")).to_have_text("9,999")
    assert max(sizes) < 100_000


def test_a_fleet_shows_its_size_and_says_when_it_is_degraded(lab, page):
    redis = Redis(lab)
    visit(page, fleet_of(lab, redis, 2)[0])
    expect(page.locator("#fleet b")).to_have_text("2 / 2")
    expect(page.locator("#fleet-trouble")).to_be_hidden()
    redis.process.kill()
    expect(page.locator("#fleet-trouble")).to_contain_text(f"Cannot use Redis at 127.0.0.1:{redis.port}")


def test_a_host_shows_its_known_service_and_its_wishes_as_text(lab, page):
    # The site stands in as the exit, so the service's name is never looked up.
    site = Site(lab, lambda _: (402, {"Content-Signal": f"ai-train=no {MARKUP}", "Crawler-Price": "USD 0.01"}))
    proxy, host = Politeproxy(lab, f"upstream = '{site.url}'\n{FAST}robots = 'ignore'"), "en.wikipedia.org"
    assert send(lab, proxy, f"http://{host}/wiki/Tide").getresponse().status == 402
    visit(page, proxy)
    expect(cell(page, host, "wishes")).to_have_text(f"asked USD 0.01 for a page · Content-Signal: ai-train=no {MARKUP}")
    expect(cell(page, host, "service")).to_have_attribute("href", report(proxy, host)["known_service"]["source"])
    expect(page.locator("img")).to_have_count(0)


def test_a_hosts_footprint_shows_its_trap_and_a_rule_that_the_proxy_takes(lab, page):
    site, proxy = TrapSite(lab), Politeproxy(lab, FAST + "quota = '500/day'\n")
    year = datetime.datetime.now(datetime.UTC).year
    months = [f"{site.url}/events/{year + n // 12}/{1 + n % 12:02}/?from=&lt;" for n in range(60)]
    assert scrapers.curl(months, proxy.environment()) == ["200"] * 60
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, proxy)
    expect(cell(page, "127.0.0.1", "cost")).to_have_text(re.compile(r"^61 requests · [\d.]+ kB · [\d.]+ s of"))
    expect(page.locator("#hosts .budget")).to_contain_text(["440 left"])
    page.get_by_role("link", name="Waste: calendar").click()

    footprint = page.get_by_role("region", name="Footprint")
    expect(footprint.locator("tbody tr")).to_have_text([re.compile(r"/events/\*/\*\?from\s+100%\s+100%\s+100%")])
    expect(footprint.locator(".example")).to_have_text(f"/events/{year + 4}/12/?from=&lt;")
    press(page, "Copy the rule")
    rule = eventually(lambda: page.evaluate("navigator.clipboard.readText()"))
    assert rule == footprint.locator(".rule").text_content()
    guarded = Politeproxy(lab, FAST + rule)
    assert scrapers.curl(months[23:25], guarded.environment()) == ["200", "403"]

    page.goto(f"http://{proxy.admin}/#only=")
    expect(footprint).to_be_hidden()
