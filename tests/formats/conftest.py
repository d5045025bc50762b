import pytest

from tests.formats.scans import affine_of, decays


@pytest.fixture(scope="session")
def images():
    values = decays()[0]
    values.flags.writeable = False
    return values


@pytest.fixture
def affine():
    return affine_of("oblique")
