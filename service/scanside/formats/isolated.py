"""Runs a native decoder in a child process, because a damaged file can crash or hang it.

The child gets its input through a pipe and answers with arrays, so nothing is written to disk or pickled.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import SetupError

_LEAST_TIMEOUT_S = 20.0
_SLOWEST_BYTES_PER_S = 1e6
_INTERPRETER_BYTES = 2**30


def run_isolated(function: str, argument: Any, contents: Sequence[memoryview], size: int) -> memoryview:
    """The bytes of the arrays that `module:function(argument, contents)` yields, expected to be `size`.

    Raises `ValueError` where the child fails.
    """
    sizes = [len(content) for content in contents]
    request = {"function": function, "argument": argument, "sizes": sizes, "size": size}
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=b"".join([json.dumps(request).encode(), b"\n", *contents]),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ
            | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            timeout=_LEAST_TIMEOUT_S + size / _SLOWEST_BYTES_PER_S,
            check=True,
        )
    except subprocess.SubprocessError:
        raise ValueError("The decoder failed.") from None
    except OSError as error:
        raise SetupError(f"A decoder process cannot be started: {error.strerror}.") from None
    return memoryview(child.stdout)


def _serve() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    contents = [sys.stdin.buffer.read(size) for size in request["sizes"]]
    module, _, name = request["function"].partition(":")
    function = getattr(import_module(module), name)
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
