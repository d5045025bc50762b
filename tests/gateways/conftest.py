from contextlib import contextmanager

import pytest

from scanside.gateways import configured_gateways
from scanside.serving.service import Service
from tests.gateways.peers import Console, site_file
from tests.servers import until


@pytest.fixture
def console():
    console = Console()
    yield console
    console.close()


@pytest.fixture
def serving(site):
    """Runs the service in this process, with the doors of a site file."""

    @contextmanager
    def start(path, **settings):
        site(site=path, **settings)
        service = Service(configured_gateways())
        service.start()
        try:
            until(lambda: service.status != "starting")
            if service.start_error:
                raise service.start_error
            yield service
        finally:
            service.stop()

    return start


@pytest.fixture
def node(serving, console, tmp_path):
    """Takes the keys of `site_file`."""
    return lambda **keys: serving(site_file(tmp_path, console.node_port, console.port, **keys))


@pytest.fixture
def spool(tmp_path):
    return Watched(tmp_path / "spool")


class Watched:
    def __init__(self, folder):
        self.folder = folder

    def files(self, pattern):
        try:
            return list(self.folder.glob(pattern))
        except FileNotFoundError:
            return self.files(pattern)

    def is_empty(self):
        return {path.name for path in self.files("*")} <= {"spool.json", "spool.lock"}

    def wait_until_empty(self):
        until(self.is_empty, timeout_s=120)

    def wait_for_note(self):
        until(lambda: self.files("*/note.json"), timeout_s=120)
