"""Gives this process a proxy's variables and hooks, and passes them on to the workers of a fork server.

A worker runs this file by its path, since it may not have the package on its own path yet.
"""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
from collections.abc import Mapping
from multiprocessing import spawn
from typing import Any

HOOKS = "_politeproxy_hooks"

# Every variable that a proxy has ever set here.
touched: set[str] = set()


def set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if os.environ.get("_POLITEPROXY_HOOKS") and "PYTHONPATH" in variables:
        load_hooks(os.environ.get("PYTHONPATH", "").split(os.pathsep)[0])


def load_hooks(folder: str) -> None:
    """A Python that starts with these variables loads them by itself."""
    path = os.path.join(folder, HOOKS, "__init__.py")
    spec = importlib.util.spec_from_file_location(HOOKS, path)
    if HOOKS not in sys.modules and os.path.isfile(path) and spec and spec.loader:
        hooks = sys.modules[HOOKS] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hooks)
        hooks.install()


def update(variables: Mapping[str, str | None]) -> None:
    if variables and not touched:
        tell_workers()
    touched.update(variables)
    set_variables(variables)


def tell_workers() -> None:
    """A fork server keeps the environment that it began with. Each worker unpickles this data before its work."""
    original = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**original(name), "politeproxy": PresentVariables()}

    spawn.get_preparation_data = get_preparation_data


class PresentVariables:
    def __reduce__(self) -> tuple[Any, ...]:
        variables = {name: os.environ.get(name) for name in touched}
        return runpy.run_path, (__file__, {"PARENTS_VARIABLES": variables})


if "PARENTS_VARIABLES" in globals():
    set_variables(globals()["PARENTS_VARIABLES"])
