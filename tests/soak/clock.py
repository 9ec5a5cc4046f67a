"""A wall clock of its own for one process, by libfaketime."""

from pathlib import Path


def faked_clock(**variables):
    """The environment for it. The monotonic clock is left alone, as in a real jump."""
    libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    assert libraries, "libfaketime is not installed; .ci/run installs it"
    return {"LD_PRELOAD": str(libraries[0]), "FAKETIME_DONT_FAKE_MONOTONIC": "1", **variables}


def forget_faked_clock(pid):
    """A killed process leaves these behind, and a later one with its id could not start."""
    for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
        Path("/dev/shm", name).unlink(missing_ok=True)
