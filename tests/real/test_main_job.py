import subprocess
from collections import Counter

import pytest
import scrapers
from lab import Nginx, Politeproxy, Tinyproxy, eventually, program

PAGES = 200
RATE = 20
# Starting above the site's limit makes sure that there are 429s to absorb.
SETTINGS = f"[defaults]\nstart_rate = {2 * RATE}\nmax_rate = {4 * RATE}\n"


def pages(site, scheme):
    return [f"{site.url(scheme)}/page/{number}" for number in range(PAGES)]


def test_without_the_proxy_the_site_refuses(lab):
    assert "429" in scrapers.curl(pages(Nginx(lab, RATE, burst=5), "http"), {})


@pytest.mark.parametrize("route", ["direct", "tinyproxy"])
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("scrape", [scrapers.curl, scrapers.requests])
def test_a_scraper_gets_only_200s_and_metrics_agree_with_the_site(lab, scrape, scheme, route):
    site = Nginx(lab, RATE, burst=5)
    upstream = Tinyproxy(lab) if route == "tinyproxy" else None
    pool = f"pool = 'tiny'\n[[pools]]\nname = 'tiny'\nproxies = ['{upstream.url}']\n" if upstream else ""
    proxy = Politeproxy(lab, f"{SETTINGS}{pool}[tls]\nextra_roots = ['{site.certificate}']")

    assert scrape(pages(site, scheme), proxy.environment()) == ["200"] * PAGES

    eventually(lambda: sum(status == "200" for _, status, _ in site.requests()) == PAGES + 1)  # and robots.txt
    assert proxy.metric("site_responses_total", "code") == Counter(status for _, status, _ in site.requests())
    assert proxy.metric("client_responses_total", "code") == {"200": PAGES}
    assert PAGES + 1 < len(site.requests()) < 1.1 * PAGES
    assert not upstream or str(site.ports[scheme]) in upstream.log.read_text()


def test_our_certificates_pass_strict_verification(lab):
    proxy = Politeproxy(lab, "")
    flags = f"-proxy {proxy.url.removeprefix('http://')} -connect politeproxy.invalid:443 -CAfile {proxy.bundle}"
    checks = "-x509_strict -verify_return_error -verify_hostname politeproxy.invalid -purpose sslserver"
    command = [program("openssl"), "s_client", *flags.split(), *checks.split()]
    result = subprocess.run(command, input="", capture_output=True, text=True, timeout=30, check=True)
    assert "Verification: OK" in result.stdout


@pytest.mark.parametrize("scrape", [scrapers.curl, scrapers.requests])
def test_a_client_that_lacks_our_ca_is_told_how_to_trust_it(lab, scrape):
    proxy = Politeproxy(lab, "")
    with pytest.raises(AssertionError, match="certificate"):
        scrape(["https://politeproxy.invalid/"], {"https_proxy": proxy.url})
    eventually(lambda: "to trust it" in proxy.log.read_text())
