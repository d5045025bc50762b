import httpx
import pytest

from tests.servers import running
from tests.serving.stand_in import COMMAND


@pytest.fixture(scope="session")
def stand_in():
    """A server of stand-in jobs, with limits small enough to reach."""
    limits = {
        "max_requests": 3,
        "max_files": 1500,
        "max_upload_bytes": "8MiB",
        "memory_budget_bytes": "64MiB",
    }
    with running(COMMAND, stall_timeout_s=2, **limits) as server:
        yield server


@pytest.fixture
def client(stand_in):
    with httpx.Client(base_url=stand_in.url, timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def service():
    """`scanside serve` itself, with little memory to give."""
    with running(
        memory_budget_bytes="256MiB", max_decoded_bytes="64MiB", max_files=100, max_vops=50
    ) as server:
        yield server


@pytest.fixture
def api(service):
    with httpx.Client(base_url=service.url, timeout=300) as client:
        yield client
