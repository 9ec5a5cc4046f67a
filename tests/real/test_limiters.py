import scrapers
from lab import Haproxy, Politeproxy


def test_a_limiter_that_counts_refusals_does_not_lock_the_scraper_out(lab):
    site, proxy = Haproxy(lab, quota=60, seconds=2), Politeproxy(lab, "[defaults]\nmax_rate = 200")
    assert scrapers.curl([f"{site.url}/{n}" for n in range(400)], proxy.environment()) == ["200"] * 400
    assert 0 < proxy.metric("site_responses_total", "code")["429"] < 20
