"""Python loads this as it starts. It installs politeproxy's hooks, and then loads the file that it has hidden."""

import os
import sys
from importlib.machinery import PathFinder


def load_the_users_own() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if os.path.abspath(folder) != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    if sys.version_info[:2] >= (3, 8):  # noqa: UP036
        import _politeproxy_hooks

        _politeproxy_hooks.install()
finally:
    load_the_users_own()
