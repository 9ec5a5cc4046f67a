"""Runs `politeproxy attach`, which starts or finds a daemon as `run` does, and ends when its standard input closes."""

from __future__ import annotations

import atexit
import json
import logging
import os
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from importlib import metadata
from queue import Empty, SimpleQueue
from typing import IO, Any, cast

from . import _process

Value = bool | float | str | timedelta | os.PathLike[str] | Sequence[int | str] | None

START_SECONDS = 30
STOP_SECONDS = 30
# These keywords are settings of the whole daemon. The others are keys of [defaults].
TOP_LEVEL = ("state_dir", "upstream", "offline", "warc", "hooks")
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}

# In a session or a console of its own, the proxy is spared a Ctrl-C for the scraper or a notebook's cell.
if sys.platform == "win32":
    APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}
else:
    APART: dict[str, Any] = {"start_new_session": True}

logger = logging.getLogger("politeproxy")
running: list[Proxy] = []
# Each variable that a proxy has set, and the value that it had before any did.
replaced: dict[str, str | None] = {}


class Error(RuntimeError):
    """The proxy could not be started. The message says why."""


def start(*, config: str | os.PathLike[str] | None = None, **settings: Value) -> Proxy:
    """Starts the proxy, and sets the environment variables that send requests, httpx, urllib and others through it.

    The keywords are keys of `[defaults]`, such as `max_rate=5` or `cache="6h"`, or `state_dir`, `upstream`, `offline`,
    `warc` or `hooks`. `config` names a settings file. With no keyword, a daemon that is running already is used.
    """
    proxy = Proxy(config, settings)
    proxy.export(*proxy.environment)
    return proxy


def binary() -> str:
    """The wheel's own, which need not be on the path: in a notebook it often is not."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("politeproxy") or []:
            if file.name in ("politeproxy", "politeproxy.exe") and os.path.isfile(path := str(file.locate())):
                return os.path.abspath(path)
    if found := shutil.which("politeproxy"):
        return found
    raise Error("The politeproxy command is not installed; install its wheel, or put it on the path.")


class Proxy:
    """A running proxy, as `start` returns it. It ends with its `with` block, with `stop`, or with Python."""

    url: str
    """The proxy's address, for a client that reads no environment variable."""
    ca_bundle: str
    """A file of certificates: the proxy's CA, and the system's roots."""
    status_page: str
    environment: dict[str, str]
    """The variables that `politeproxy run` would set."""
    summary: str = ""
    """What `politeproxy run` would print at its end. It is set by `stop`."""

    def __init__(
        self,
        config: str | os.PathLike[str] | None,
        settings: Mapping[str, Value],
        client: str = "python",
        listen: str | None = None,
    ) -> None:
        keys = {key if key in TOP_LEVEL else f"defaults.{key}": value for key, value in settings.items()}
        request = json.dumps({key: value for key, value in keys.items() if value is not None}, default=plain)
        command = [binary(), "attach", client, "--log-format", "json"]
        if config:
            command.append(f"--config={os.fspath(config)}")
        if listen:
            command.append(f"--listen={listen}")
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=users_environment(), **APART
        )
        self._input = cast("IO[bytes]", self._process.stdin)
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        self._exported: Sequence[str] = ()
        self._is_ready = False
        self._complaints: deque[str] = deque(maxlen=20)
        self._log_reader = threading.Thread(target=self._forward_log, name="politeproxy-log", daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._read_answers, name="politeproxy-answers", daemon=True).start()
        running.append(self)
        try:
            ready = self._ask(request, START_SECONDS)
        except BaseException:
            self._end()
            raise
        if not ready:
            self._end()
            raise Error("\n".join(self._complaints) or f"The proxy did not start within {START_SECONDS} s.")
        self._is_ready = True
        for complaint in list(self._complaints):
            logger.warning("%s", complaint)
        for note in ready["notes"]:
            logger.info("%s", note)
        self.environment, self.status_page = ready["environment"], ready["status_page"]
        self.url, self.ca_bundle = self.environment["http_proxy"], self.environment["SSL_CERT_FILE"]

    def __enter__(self) -> Proxy:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        # The URL may hold a password.
        return f"<politeproxy.Proxy, {f'status at {self.status_page}' if self in running else 'stopped'}>"

    def export(self, *names: str) -> None:
        """Sets these of its variables in `os.environ`, until it stops."""
        self._exported = names
        update_environment()

    def stop(self) -> None:
        """Stops a daemon that was started for it, and puts the environment variables back. It can be called twice."""
        self._stop(has_parked_requests=False)

    def _stop(self, *, has_parked_requests: bool) -> None:
        if self in running:
            try:
                request = json.dumps({"has_parked_requests": has_parked_requests})
                self.summary = self._ask(request, STOP_SECONDS).get("summary", "")
            finally:
                self._end()

    def _has_died(self, within_seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within_seconds)
        return self in running and self._process.poll() is not None

    def _exported_items(self) -> list[tuple[str, str]]:
        return [(name, self.environment[name]) for name in self._exported]

    def _ask(self, line: str, seconds: float) -> dict[str, Any]:
        """Empty if the process has ended, or does not answer."""
        with suppress(OSError):
            self._input.write(f"{line}\n".encode())
            self._input.flush()
        try:
            answer = self._answers.get(timeout=seconds)
        except Empty:
            return {}
        return cast("dict[str, Any]", json.loads(answer or b"{}"))

    def _end(self) -> None:
        running.remove(self)
        update_environment()
        with suppress(OSError):
            self._input.close()
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log_reader.join(STOP_SECONDS)

    def _read_answers(self) -> None:
        """Only a thread can wait for a pipe with a timeout on every system."""
        with cast("IO[bytes]", self._process.stdout) as lines:
            for line in lines:
                self._answers.put(line)
        self._answers.put(b"")

    def _forward_log(self) -> None:
        with cast("IO[bytes]", self._process.stderr) as lines:
            for line in lines:
                self._forward(line.decode(errors="replace").rstrip())

    def _forward(self, line: str) -> None:
        try:
            fields = json.loads(line)
        except ValueError:
            # A line that is no log entry is a warning or an error of the command itself.
            if self._is_ready:
                logger.warning("%s", line.removeprefix("politeproxy: "))
            else:
                self._complaints.append(line.removeprefix("politeproxy: "))
            return
        level, message, _ = (fields.pop(key, "") for key in ("level", "message", "timestamp"))
        details = "".join(f" {key}={value}" for key, value in fields.items())
        logger.log(LEVELS.get(level, logging.DEBUG), "%s%s", message, details)


def plain(value: object) -> float | str:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"A setting must be a number, text, a bool, a path, a timedelta or a list, not {type(value)}.")


def users_environment() -> dict[str, str]:
    """The variables as they would be with no proxy running, so that each proxy keeps the user's route and roots."""
    ours = {item for proxy in running for item in proxy._exported_items()}
    before = {name: replaced.get(name) if (name, value) in ours else value for name, value in os.environ.items()}
    return {name: value for name, value in before.items() if value is not None}


def update_environment() -> None:
    """The newest proxy that is running has the variables, in whatever order proxies stop."""
    wanted = dict(item for proxy in running for item in proxy._exported_items())
    for name in wanted:
        replaced.setdefault(name, os.environ.get(name))
    _process.update({name: wanted[name] if name in wanted else replaced.pop(name) for name in list(replaced)})


def stop_all() -> None:
    for proxy in running[::-1]:
        proxy.stop()


def disown_all() -> None:
    """A forked child may use its parent's proxies, but must neither stop them nor keep them alive."""
    with open(os.devnull, "wb") as nothing:
        for proxy in running:
            os.dup2(nothing.fileno(), proxy._input.fileno(), inheritable=False)
    running.clear()
    replaced.clear()


atexit.register(stop_all)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=disown_all)
