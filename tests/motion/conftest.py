import pytest

from tests.motion.subjects import knee_3d_layers


@pytest.fixture(scope="session")
def knee_3d(measured):
    return knee_3d_layers()
