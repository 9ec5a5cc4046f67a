"""Fits each known client to the proxy when it is imported, and reports the connections that Python opens."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Importing `typing` would slow the start of every Python.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

# For each module: its hook in `clients`, and the major versions of its package that the hook knows.
HOOKS = {
    "aiohttp": ("fit_aiohttp", "3"),
    "botocore.utils": ("fit_botocore", "1"),
    "certifi": ("fit_certifi", None),
    "curl_cffi.requests.session": ("fit_curl_cffi", "0"),
    "http.client": ("fit_http_client", None),
    "httpx": ("fit_httpx", "0"),
    "playwright._impl._helper": ("fit_playwright", "1"),
    "playwright._impl.timeout_settings": ("fit_playwright", "1"),
    "pycurl": ("fit_pycurl", None),
    "requests.adapters": ("fit_requests", "2"),
    "selenium.webdriver.chromium.webdriver": ("fit_selenium", "4"),
    "trafilatura.downloads": ("fit_trafilatura", "1 2"),
    "urllib3": ("fit_urllib3", "1 2"),
}


def install() -> None:
    """It can be called twice. The hooks stay, and act only while the variables name a proxy."""
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())
        sys.addaudithook(audit)
        for name in HOOKS.keys() & sys.modules.keys():
            fit(sys.modules[name])


def fit(module: ModuleType) -> None:
    from . import clients

    hook, known = HOOKS[module.__name__]
    package = sys.modules[module.__name__.partition(".")[0]]
    major = str(getattr(package, "__version__", "")).partition(".")[0]
    if not (known and major) or major in known.split():
        try:
            getattr(clients, hook)(module)
        except (AttributeError, ImportError):
            # It is not built as the hook expects. If it then goes round the proxy, `run` says so.
            pass


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.connect":
        from . import facts

        facts.report_connection(*arguments)


class Finder:
    """Leaves the finding to the others, and has the hook follow what they load."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Another tool's finder may ask all the others too. A module that is reloaded has a target.
        if name not in HOOKS or name in self._finding or target is not None:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = Loader(spec.loader)  # type: ignore[assignment]
        return spec


class Loader:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        fit(module)
