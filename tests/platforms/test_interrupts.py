"""A scraper gets each request to stop once, and `run` outlives it to sum up."""

import os
import signal
import sys

import pytest
from bench import BINARY, IS_WINDOWS, PATIENCE, ask_to_stop, eventually

COUNTER = """
import os, signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: got.append(1))
print("listening", flush=True)
if "scraper" in sys.argv:
    os.kill(os.getppid(), signal.SIGINT)
deadline = time.monotonic() + 60
while not got and time.monotonic() < deadline:
    time.sleep(0.01)
time.sleep(1)
print("got", len(got))
"""
RUN = [BINARY, "run", "--", sys.executable, "-c"]
on_unix = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no such signals")


def test_a_request_to_stop_reaches_the_scraper_once(bench):
    run = bench.start(*RUN, COUNTER)
    eventually(lambda: "listening" in run.log())
    ask_to_stop(run)
    assert run.wait(PATIENCE) == 0
    assert "got 1" in run.log() and "no request came" in run.log()


@on_unix
@pytest.mark.parametrize("sender", ["terminal", "outsider", "scraper"])
def test_sigint_reaches_the_scraper_once(bench, sender):
    """The scraper stands for any sender in the terminal's session, such as `timeout`."""
    import fcntl
    import termios

    terminal, theirs = os.openpty()
    for end in (terminal, theirs):
        bench.cleanup.callback(os.close, end)

    def prepare():
        # A script's job in the background has it ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if sender != "outsider":
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    run = bench.start(*RUN, COUNTER, sender, stdin=theirs, preexec_fn=prepare)
    eventually(lambda: "listening" in run.log())
    if sender == "terminal":
        os.write(terminal, b"\x03")
        # On macOS a process cannot end until its terminal's echo has been read.
        assert os.read(terminal, 2) == b"^C"
    elif sender == "outsider":
        run.send_signal(signal.SIGINT)
    assert run.wait(PATIENCE) == 0 and "got 1" in run.log()


@on_unix
def test_nohup_protects_the_scraper(bench):
    script = "import os, signal, time; os.killpg(0, signal.SIGHUP); time.sleep(0.5); print('survived')"
    assert "survived" in bench.finish("nohup", *RUN, script)
    unwaiting = bench.start("nohup", *RUN, script, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert unwaiting.wait(PATIENCE) == 0 and "survived" in unwaiting.log()
    hung_up = bench.start(*RUN, script, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    assert hung_up.wait(PATIENCE) == 128 + signal.SIGHUP
