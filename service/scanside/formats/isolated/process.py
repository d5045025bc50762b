"""Runs a native decoder in a child process, because a damaged file can crash or hang it.

The child gets its input through a pipe and answers with arrays, so nothing is written to disk or pickled.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import SetupError

_LEAST_TIMEOUT_S = 20.0
_SLOWEST_BYTES_PER_S = 1e6
_INTERPRETER_BYTES = 2**30


def run_isolated(function: str, argument: Any, contents: Sequence[memoryview], size: int) -> memoryview:
    """The bytes of the arrays that a `module:function` of this package yields, expected to be `size`.

    Raises `ValueError` where the child fails.
    """
    sizes = [len(content) for content in contents]
    request = {"function": function, "argument": argument, "sizes": sizes, "size": size}
    with _start() as child:
        assert child.stdin is not None and child.stdout is not None
        watchdog = threading.Timer(_LEAST_TIMEOUT_S + size / _SLOWEST_BYTES_PER_S, child.kill)
        watchdog.start()
        try:
            # The child reads everything before it answers, so this cannot deadlock.
            with suppress(OSError), child.stdin:
                child.stdin.writelines([json.dumps(request).encode() + b"\n", *contents])
            answer = child.stdout.read()
            if child.wait():
                raise ValueError("The decoder failed.")
        finally:
            watchdog.cancel()
            child.kill()
    return memoryview(answer)


def _start() -> subprocess.Popen[bytes]:
    paths = os.pathsep.join(filter(None, sys.path))
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": paths},
        )
    except OSError as error:
        raise SetupError(f"A decoder process cannot be started: {error.strerror}.") from None


def _serve() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    contents = [sys.stdin.buffer.read(size) for size in request["sizes"]]
    module, _, name = request["function"].partition(":")
    function = getattr(import_module(f"scanside.formats.isolated.{module}"), name)
    if sys.platform == "linux":
        import resource

        # A core dump would put the upload on disk.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        most = _INTERPRETER_BYTES + 4 * (request["size"] + sum(request["sizes"]))
        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[1] < most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    # Decoders print to the standard output, which must carry the answer alone.
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        array: NDArray[Any]
        for array in function(request["argument"], contents):
            answer.write(np.ascontiguousarray(array).data)


if __name__ == "__main__":
    _serve()
    os._exit(0)  # The parent waits, and nothing needs tidying up.
