import subprocess

import pytest
from lab import Nginx, Politeproxy, program

NAMES = ["a.html", "b.html", "c.html", "d.html", "secret-1.html", "secret-2.html"]
FILES = {name: "".join(f"<a href='/{link}'>link</a>" for link in NAMES) for name in NAMES} | {
    "robots.txt": "User-agent: Wget\nDisallow: /secret\nCrawl-delay: 1\n"
}


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_wget_keeps_to_robots_txt_and_a_second_crawl_costs_the_site_nothing(lab, scheme):
    site = Nginx(lab, 100, burst=100, files=FILES)
    proxy = Politeproxy(lab, f"[defaults]\ncache = '6h'\n[tls]\nextra_roots = ['{site.certificate}']")

    def crawl(folder):
        flags = f"-q -r -nH -e robots=off --ca-certificate {proxy.bundle} -P {lab.folder / folder}"
        command = [program("wget"), *flags.split(), f"{site.url(scheme)}/a.html"]
        subprocess.run(command, env=proxy.environment(), timeout=60, check=False)
        return sorted(path.name for path in (lab.folder / folder).iterdir())

    assert crawl("first") == NAMES[:4]
    times, _, paths = zip(*site.requests(), strict=True)
    assert list(paths) == ["/robots.txt", *(f"/{name}" for name in NAMES[:4])]
    # A busy machine may log one request late, which shortens the next gap and not the sum.
    assert times[-1] - times[1] > 2.8
    assert crawl("second") == NAMES[:4] and len(site.requests()) == len(paths)
