import sys

from bench import BINARY


def test_start_paces_this_process_and_puts_its_variables_back(bench):
    site = bench.site(rate=2)
    script = f"""
import os, politeproxy, requests
before = dict(os.environ)
with politeproxy.start(start_rate=20, max_rate=20) as proxy:
    assert [requests.get(f"{site.url}/{{n}}").text for n in range(8)] == [f"/{{n}}" for n in range(8)]
assert dict(os.environ) == before
print(proxy.summary)
"""
    assert "127.0.0.1" in bench.finish(sys.executable, "-c", script)
    assert site.count(200) == 8


def test_a_wrong_keyword_is_named(bench):
    script = "import politeproxy; politeproxy.start(max_rat=1)"
    assert "did you mean `max_rate`" in bench.finish(sys.executable, "-c", script, status=1)


def test_the_module_is_the_command(bench):
    assert bench.finish(sys.executable, "-m", "politeproxy", "--version") == bench.finish(BINARY, "--version")
    bench.finish(sys.executable, "-m", "politeproxy", "--max-rate", "fast", status=2)


def test_the_scrapy_add_on_delivers_every_page(bench):
    site = bench.site(rate=2)
    # With cookies, Scrapy would ask the internet for the list of public suffixes.
    spider = f"""
import scrapy

class Pages(scrapy.Spider):
    name = "pages"
    start_urls = [f"{site.url}/{{n}}" for n in range(8)]

    def parse(self, response):
        yield {{"text": response.text}}
"""
    (bench.folder / "pages.py").write_text(spider)
    settings = 'ADDONS = {"politeproxy.scrapy.Addon": 100}\nCOOKIES_ENABLED = TELNETCONSOLE_ENABLED = False'
    (bench.folder / "settings.py").write_text(settings)
    bench.environment |= {"SCRAPY_SETTINGS_MODULE": "settings", "POLITEPROXY_DEFAULTS__START_RATE": "10"}
    log = bench.finish(sys.executable, "-m", "scrapy", "runspider", "pages.py", "-O", "pages.jsonl")
    assert len((bench.folder / "pages.jsonl").read_text().splitlines()) == 8, log
    assert site.count(429) > 0 and "response_status_count/429" not in log
