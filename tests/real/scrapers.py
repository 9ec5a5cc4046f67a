"""Real clients with no retry logic, set up by environment variables alone. Each returns the status of every page."""

import subprocess
import sys

from lab import program

WORKERS = 8
REQUESTS_SCRAPER = f"""
import sys, requests
from concurrent.futures import ThreadPoolExecutor

session = requests.Session()

def fetch(url):
    response = session.get(url)
    assert response.status_code != 200 or url.endswith(response.text), "the body belongs to another page"
    return response.status_code

print(*ThreadPoolExecutor({WORKERS}).map(fetch, sys.argv[1:]))
"""


def run(command, environment):
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def curl(urls, environment):
    flags = ["--no-progress-meter", "--parallel", "--parallel-max", str(WORKERS), "--write-out", "%{http_code}\n"]
    return run([program("curl"), *flags, *(word for url in urls for word in ("-o", "/dev/null", url))], environment)


def requests(urls, environment):
    return run([sys.executable, "-c", REQUESTS_SCRAPER, *urls], environment)
