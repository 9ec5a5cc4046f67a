"""As in a container, where the id of any process, group or session outside reads as 0."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from lab import BINARY, eventually, program

PATIENCE = 30
NAMESPACE = ["--user", "--map-root-user", "--pid", "--kill-child"]
# Some versions of unshare leave signals ignored, as a shell does for a job in the background.
HEEDING = ["env", "--default-signal"]


@pytest.fixture
def start(tmp_path):
    """Starts `run` as the namespace's first process, and waits for the first line of a shell script under it."""
    started = []

    def start(script):
        flags = ["--state-dir", "state", "--admin", "127.0.0.1:0"]
        command = [program("unshare"), *NAMESPACE, *HEEDING, BINARY, "run", *flags, "--", "sh", "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, text=True, **pipes))
        assert started[-1].stdout.readline(), started[-1].stderr.read()
        return started[-1]

    yield start
    for namespace in started:
        with namespace:
            namespace.kill()


def send(namespace, number):
    """To `run`, unless that has ended."""
    for pid in Path(f"/proc/{namespace.pid}/task/{namespace.pid}/children").read_text().split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), number)


def assert_summed_up(namespace, status):
    assert namespace.wait(PATIENCE) == status, namespace.stderr.read()
    assert "no request came" in namespace.stderr.read()


def test_a_run_sums_up_and_gives_the_scrapers_status(start):
    assert_summed_up(start("echo started; sleep 1; exit 7"), 7)


@pytest.mark.parametrize("name", ["INT", "QUIT", "TERM"])
def test_a_signal_from_inside_is_passed_on(start, name):
    assert_summed_up(start(f"trap 'exit 7' {name}; echo started; kill -{name} $PPID; read never"), 7)


@pytest.mark.parametrize("name", ["INT", "QUIT", "TERM"])
def test_a_signal_from_outside_is_passed_on(start, name):
    namespace = start(f"trap 'exit 7' {name}; echo started; read never")
    send(namespace, signal.Signals[f"SIG{name}"])
    assert_summed_up(namespace, 7)


def test_a_signal_ends_the_wait_for_a_reader_of_the_summary(start):
    namespace = start("head -c 2000000 /dev/zero >&2 & sleep 1; echo the pipe is full")

    def has_ended():
        send(namespace, signal.SIGTERM)
        return namespace.poll() is not None

    eventually(has_ended)
    assert namespace.returncode == 128 + signal.SIGTERM
