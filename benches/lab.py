"""The network, cores, files and processes of a run."""

import argparse
import contextlib
import ctypes
import fcntl
import itertools
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {"squid": "squid-openssl", "security_file_certgen": "squid-openssl", "taskset": "util-linux"}
CLONE_NEWUSER, CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x10000000, 0x40000000, 0x8914, 1

Process = subprocess.Popen[bytes]


class Failure(Exception):
    """The run cannot go on, or its figures would be wrong."""


@dataclass(frozen=True)
class Options:
    binary: Path
    peers: bool
    seconds: int
    rounds: int
    connections: int
    hosts: list[int]
    exits: list[int]
    pages: list[int]
    depths: list[int]
    visits: int
    download_mib: int


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def program(name: str) -> str:
    path = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/lib/squid")
    if not path:
        raise Failure(f"{name} is missing; install the Debian package {PACKAGES.get(name, name)}")
    return path


def count(text: str) -> int:
    if not 1 <= int(text) <= 200_000:
        raise argparse.ArgumentTypeError(f"{text} is not between 1 and 200000")
    return int(text)


def build() -> Path:
    command = [program("cargo"), "build", "--release", "--locked", "--target-dir", "target"]
    if subprocess.run(command, cwd=ROOT).returncode:
        raise Failure("the build failed")
    return ROOT / "target/release/politeproxy"


def run_command(main: Callable[[], None]) -> None:
    """Lets `main` clean up after a signal, and reports an expected failure in one line."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except (Failure, OSError, HTTPException, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(0.05)


def isolate() -> int:
    """Moves to a private network and to one core, which children inherit. Returns another core, for the proxies.

    The network has only loopback, so the origin can listen on every address and nothing can get in or out.
    """
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise Failure("two cores are needed; choose them with taskset")
    os.sched_setaffinity(0, cores[:1])
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    enter_private_network()
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    # Closed connections must not pile up, use up ports, or slow a later round.
    Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("1024")
    return cores[1]


def enter_private_network() -> None:
    """Leaves this process and its children only loopback. It must be called before any thread starts."""
    user = os.geteuid()
    group = os.getegid()
    try:
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET):
            raise OSError(os.strerror(ctypes.get_errno()))
        # Not root inside, or Squid would try to change its user.
        Path("/proc/self/uid_map").write_text(f"1000 {user} 1")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/gid_map").write_text(f"1000 {group} 1")
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        raise Failure(f"cannot make a private network ({error}); user namespaces must be allowed") from error


class Workspace:
    """A temporary folder, and the processes that run in it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="politeproxy-bench-"))
        self.processes: list[Process] = []

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text.rstrip() + "\n")
        return str(self.folder / name)

    def output(self, name: str) -> str:
        return (self.folder / f"{name}.out").read_text(errors="replace")

    def start(self, name: str, command: list[str]) -> Process:
        with (self.folder / f"{name}.out").open("w") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env={},
                start_new_session=True,
            )
            self.processes.append(process)
        return process

    def finish(self, name: str, process: Process, timeout: float) -> str:
        process.wait(timeout)
        self.processes.remove(process)
        if process.returncode:
            raise Failure(f"{name} failed:\n{self.output(name)[-2000:]}")
        return self.output(name)

    def run(self, name: str, arguments: list[str], timeout: float = 60) -> str:
        return self.finish(name, self.start(name, [program(name), *arguments]), timeout)

    def serve(self, name: str, command: list[str], port: int) -> Process:
        process = self.start(name, command)

        def is_listening() -> bool:
            if process.poll() is not None:
                raise Failure(f"{name} did not start:\n{self.output(name)[-2000:]}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(is_listening, f"{name} to listen")
        return process

    def stop(self, process: Process) -> None:
        # Squid removes its shared memory only if it is asked to stop.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        # Its group holds its helpers.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self.processes.remove(process)

    def close(self) -> None:
        # A second Ctrl-C must not cut the cleaning short.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        while self.processes:
            self.stop(self.processes[-1])
        shutil.rmtree(self.folder)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Lab(Workspace):
    """The processes of one section, and their files."""

    def __init__(self, options: Options, proxy_core: int) -> None:
        super().__init__()
        self.options = options
        self.proxy_core = proxy_core
        self.ports = itertools.count(4000)
