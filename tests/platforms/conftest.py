"""These tests need only Python, so they run on every system that the proxy is built for.

They test the installed wheel, or the command that PROXY_BINARY names.
"""

from contextlib import ExitStack

import pytest
from bench import Bench


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as cleanup:
        yield Bench(tmp_path, cleanup)
