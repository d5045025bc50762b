"""A lean HTTP client, and the bare FastAPI echo that `python -m benchmarks.loopback` serves."""

import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

import numpy as np

from benchmarks import replies
from scanside import samples
from tests.api.wire import form
from tests.formats import scans
from tests.servers import npy, running

KNEE_SHAPE = (256, 256, 24)


@dataclass(frozen=True)
class Call:
    """A request that is encoded once, so that the client costs little beside the server."""

    path: str
    headers: dict
    body: bytes

    @classmethod
    def of(cls, job, files, **fields):
        return cls(f"/v1/{job}", *form(files, **fields))

    def send(self, connection):
        """`(status, content)`."""
        connection.request("POST", self.path, self.body, self.headers)
        reply = connection.getresponse()
        return reply.status, reply.read()

    def answer(self, connection):
        status, content = self.send(connection)
        assert status == 200, content[:300]
        return content

    def ask(self, address):
        """The answer, over a connection of its own."""
        with closing(HTTPConnection(*address)) as connection:
            return self.answer(connection)


def connect(server):
    return HTTPConnection(*server.address, timeout=300)


def check_health(connection):
    connection.request("GET", "/health/ready")
    reply = connection.getresponse()
    assert (reply.status, bool(reply.read())) == (200, True)


def one_slice():
    """As large as a slice of a measured 7 T head: 96×96, about 2,200 voxels to shim, 8 channels."""
    head = samples.head((68, 68, 1))
    pad = [(14, 14), (14, 14), (0, 0)]
    return {"b1": np.pad(head.b1, [*pad, (0, 0)]), "mask": np.pad(head.mask, pad)}


def shim_call(arrays, **fields):
    return Call.of("shim", {name: npy(array) for name, array in arrays.items()}, **fields)


def knee_call(knee, **fields):
    return Call.of("t1rho", {"images": npy(knee.images)}, tsl_ms=",".join(map(str, knee.tsl_ms)), **fields)


def dicom_files(knee, **tags):
    return scans.uploads(
        scans.one_series(knee.images.round().astype("u2"), scans.affine_of(), knee.tsl_ms, **tags)
    )


def dicom_call(knee, **fields):
    files = [("images", upload.content) for upload in dicom_files(knee)]
    return Call.of("t1rho", files, tsl_ms=",".join(map(str, knee.tsl_ms)), **fields)


def essence(status, content):
    """What two replies to one request must share: everything but timings and ids."""
    return status, replies.essence("json", content)


@contextmanager
def repeating(*steps):
    """Calls each step over and over, on a thread of its own, until the block ends."""
    stop = threading.Event()

    def repeat(step):
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(len(steps)) as threads:
        loops = [threads.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            stop.set()
        for loop in loops:
            loop.result()


@contextmanager
def bare_echo():
    with running((sys.executable, "-m", __name__), wait=False) as server:
        yield server


def _serve_echo():
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app = FastAPI()

    @app.post("/{reply_bytes}")
    async def echo(request: Request, reply_bytes: int):
        return Response((await request.body())[:reply_bytes].ljust(reply_bytes))

    @app.post("/form/{reply_bytes}")
    async def echo_form(request: Request, reply_bytes: int):
        async with request.form(max_files=20_000) as parts:
            files = [await part.read() for _, part in parts.multi_items() if not isinstance(part, str)]
        return Response(b"".join(files)[:reply_bytes].ljust(reply_bytes))

    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=600)).run([listener])


if __name__ == "__main__":
    _serve_echo()
