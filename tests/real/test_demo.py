import re
import subprocess

from lab import BINARY


def test_the_demo_measures_both_crawls():
    result = subprocess.run([BINARY, "demo"], env={}, capture_output=True, text=True, timeout=120, check=True)
    rows = re.findall(r"(directly|through the proxy), 35 s +(\d+) +\d+% +\d+ \(([\d.]+)%\) +(\d+)", result.stdout)
    assert [way for way, *_ in rows] == ["directly", "through the proxy"] * 3, result.stdout
    for way, pages, refused, errors in rows:
        assert int(pages) > 50
        assert float(refused) > 20 if way == "directly" else float(refused) < 10 and errors == "0", result.stdout
