import os
from pathlib import Path

import pytest

import scanside  # noqa: F401  (turns ONNX Runtime's telemetry off before any test imports it)

# Other imports wait for their fixture, so that tests/gpu runs with only NumPy, numba and numba-cuda.

# On a busy machine, torch's threads would spin for each other and make small trainings take minutes.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_configure(config):
    """Tests read a result's warnings from the result."""
    config.addinivalue_line("filterwarnings", "ignore::scanside.ScansideWarning")


@pytest.fixture(scope="session")
def measured() -> Path:
    """The folder of measured data; a test that asks for it skips where it is absent."""
    from tests.measured import DATA

    if not DATA.is_dir():
        pytest.skip("the measured data is absent; set MEASURED_DATA to its folder")
    return DATA


@pytest.fixture
def site(monkeypatch):
    """Sets `SCANSIDE_*` variables for one test: `site(max_files=3)`."""
    from scanside.runtime.networks import load_network
    from scanside.settings import settings

    def forget():
        settings.cache_clear()
        load_network.cache_clear()

    def configure(**values):
        for name, value in values.items():
            monkeypatch.setitem(os.environ, f"SCANSIDE_{name.upper()}", str(value))
        forget()

    yield configure
    forget()
