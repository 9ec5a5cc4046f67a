import scrapers
from lab import FlaskLimiter, Haproxy, Politeproxy


def test_a_limiter_that_counts_refusals_does_not_lock_the_scraper_out(lab):
    site, proxy = Haproxy(lab, quota=60, seconds=2), Politeproxy(lab, "[defaults]\nmax_rate = 200")
    assert scrapers.curl([f"{site.url}/{n}" for n in range(400)], proxy.environment()) == ["200"] * 400
    assert 0 < proxy.metric("site_responses_total", "code")["429"] < 20


def test_a_retry_after_beside_quota_left_is_no_pause(lab):
    site, proxy = FlaskLimiter(lab, "1000 per hour"), Politeproxy(lab, "[defaults]\nstart_rate = 10\nmax_wait = 30")
    assert scrapers.curl([f"{site.url}/{n}" for n in range(20)], proxy.environment()) == ["200"] * 20


def test_flask_limiters_quota_is_spent_with_hardly_a_refusal(lab):
    site, proxy = FlaskLimiter(lab, "20 per 3 seconds"), Politeproxy(lab, "[defaults]\nstart_rate = 10\nmax_rate = 50")
    assert scrapers.curl([f"{site.url}/{n}" for n in range(50)], proxy.environment()) == ["200"] * 50
    assert proxy.metric("site_responses_total", "code").get("429", 0) <= 3
