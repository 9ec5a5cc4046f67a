import re
import subprocess

from lab import BINARY


def test_the_demo_measures_both_crawls():
    result = subprocess.run([BINARY, "demo"], env={}, capture_output=True, text=True, timeout=120, check=True)
    rows = re.findall(r"(directly|through the proxy), 35 s +(\d+) +\d+% +\d+ \(([\d.]+)%\) +(\d+)", result.stdout)
    assert [way for way, *_ in rows] == ["directly", "through the proxy"] * 4, result.stdout
    for way, pages, refused, errors in rows[:6]:
        assert int(pages) > 50
        assert float(refused) > 20 if way == "directly" else float(refused) < 10 and errors == "0", result.stdout
    assert [(refused, errors) for *_, refused, errors in rows[6:]] == [("0.0", "0")] * 2, result.stdout
    direct, proxied = re.search(r"(\d+) ms each beside the direct crawl, and (\d+) ms", result.stdout).groups()
    assert int(proxied) < 0.6 * int(direct), result.stdout
