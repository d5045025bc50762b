"""A real `scanside serve` on a free loopback port, for tests and benchmarks."""

import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

SERVE = (sys.executable, "-m", "scanside", "serve")


@dataclass
class Server:
    process: subprocess.Popen
    folder: Path
    """Its log is here, and its home and temporary folders."""

    @property
    def url(self):
        return until(lambda: next((line["url"] for line in self.log() if "url" in line), None), self)

    @property
    def address(self):
        url = httpx.URL(self.url)
        return url.host, url.port

    def output(self):
        return (self.folder / "log").read_text()

    def log(self):
        return [
            json.loads(line)
            for line in self.output().splitlines()
            if line.startswith("{") and line.endswith("}")
        ]

    def wait_until_ready(self):
        until(lambda: any(line["message"] == "Ready" for line in self.log()), self)


def until(condition, server=None, timeout_s=300):
    """Polls until `condition()` is true, and gives its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert server is None or server.process.poll() is None, server.output()
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


@contextmanager
def running(command=SERVE, *, wait=True, environment=None, **settings):
    """Starts the service with `SCANSIDE_*` settings, as in `running(max_files=3)`, and ends it afterwards."""
    settings = {"port": 0, "drain_delay_s": 0} | settings
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SCANSIDE_")}
    variables |= {f"SCANSIDE_{name.upper()}": str(value) for name, value in settings.items()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tmp").mkdir()
        variables |= {"TMPDIR": str(folder / "tmp"), "HOME": name} | (environment or {})
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                command, env=variables, stdout=log, stderr=log, cwd=Path(__file__).parents[1]
            )
        try:
            server = Server(process, folder)
            if wait:
                server.wait_until_ready()
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
