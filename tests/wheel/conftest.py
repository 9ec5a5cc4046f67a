import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "real"))


@pytest.fixture
def lab(tmp_path):
    from lab import Lab

    lab = Lab(tmp_path)
    yield lab
    lab.stop()
