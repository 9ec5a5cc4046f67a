"""Runs a test in a network namespace that has only loopback, since browsers and Scrapy call home."""

import functools
import os
import subprocess
import sys
import tempfile

from lab import ROOT, program


def on_an_island(test):
    @functools.wraps(test)
    def run(**fixtures):
        if "IS_ON_AN_ISLAND" in os.environ:
            return test(**fixtures)
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        inside = ["sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "sh", sys.executable, "-m", "pytest"]
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={folder}"]
            command = [program("unshare"), "-rn", *inside, *flags, name]
            variables = os.environ | {"IS_ON_AN_ISLAND": "1"}
            done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr

    return run
