"""The whole service with a faulty kernel cache. Each start compiles everything, so this takes minutes."""

import sys

import numpy as np
import pytest

import scanside
from scanside import samples
from tests.servers import SERVE, running

pytestmark = pytest.mark.external

HEAD, KNEE = samples.head((24, 24, 2)), samples.knee((32, 32, 2))
# No kernel fits in this many bytes, as on a full disk; the log does.
SMALL_FILES = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (8000, 8000))"


def log_of_a_right_service(command=SERVE, **environment):
    with running(command, environment=environment) as server, scanside.Client(server.url) as client:
        np.testing.assert_array_equal(
            client.design_shim(HEAD.b1).weights, scanside.design_shim(HEAD.b1).weights
        )
        remote, local = (fit(KNEE.images, KNEE.tsl_ms) for fit in (client.fit_t1rho, scanside.fit_t1rho))
        np.testing.assert_equal(remote.maps, local.maps)
        return server.output()


def test_every_file_emptied_or_cut(tmp_path):
    log_of_a_right_service(NUMBA_CACHE_DIR=str(tmp_path))
    files = sorted(tmp_path.rglob("*.nb?"))
    assert files
    for number, path in enumerate(files):
        content = path.read_bytes()
        path.write_bytes(content[: (0, len(content) // 2, len(content) - 2)[number % 3]])
    assert "NUMBA_CACHE_DIR" not in log_of_a_right_service(NUMBA_CACHE_DIR=str(tmp_path))


def test_no_room(tmp_path):
    command = (sys.executable, "-B", "-c", f"{SMALL_FILES}; from scanside.cli import main; main(['serve'])")
    assert log_of_a_right_service(command, NUMBA_CACHE_DIR=str(tmp_path)).count("NUMBA_CACHE_DIR") == 1


def test_no_folder_that_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    only = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert log_of_a_right_service(**only).count("NUMBA_CACHE_DIR") == 1
