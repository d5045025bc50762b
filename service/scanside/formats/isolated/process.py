"""Runs a decoder in a child process, through pipes, so that nothing is written to disk or pickled.

Importing a decoder takes longer than most decoding, so a child is kept for a while to fork the next from.
"""

import atexit
import json
import os
import struct
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import SetupError
from scanside.formats.isolated import child

_LEAST_TIMEOUT_S = 20.0
_SLOWEST_BYTES_PER_S = 1e6
_SPARE_BYTES = 2**24
_PIPE_BYTES = 2**20


class _Child:
    def __init__(self, module: str) -> None:
        paths = os.pathsep.join(filter(None, sys.path))
        try:
            self._process: Any = subprocess.Popen(
                [sys.executable, "-P", "-m", child.__name__, module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": paths},
            )
        except OSError as error:
            raise SetupError(f"A decoder process cannot be started: {error.strerror}.") from None
        self._used = time.monotonic()
        if sys.platform == "linux":
            import fcntl

            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with suppress(OSError):  # A user's pipes have a quota.
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    @property
    def is_ready(self) -> bool:
        """Well before it gives up waiting, so that it never does so under a request."""
        return (
            child.FORKS and time.monotonic() < self._used + child.IDLE_S / 2 and self._process.poll() is None
        )

    def ask(self, request: dict[str, Any], contents: Sequence[memoryview]) -> list[NDArray[np.uint8]]:
        # The child reads everything before it answers, so this cannot deadlock.
        self._process.stdin.writelines([json.dumps(request).encode() + b"\n", *contents])
        self._process.stdin.flush()
        answer, arrays, room = self._process.stdout, [], request["size"] + _SPARE_BYTES
        while (size := child.SIZE.unpack(answer.read(child.SIZE.size))[0]) != child.END:
            if (room := room - size) < 0:
                raise OSError("The answer is too long.")
            arrays.append(np.empty(size, np.uint8))
            answer.readinto(arrays[-1])
        self._used = time.monotonic()
        return arrays

    def close(self) -> None:
        """Its fork ends at the closed pipes."""
        with suppress(OSError), self._process:
            self._process.kill()


_idle: dict[str, list[_Child]] = defaultdict(list)


def run_isolated(
    function: str, argument: object, contents: Sequence[memoryview], size: int
) -> list[NDArray[np.uint8]]:
    """The bytes of each array that a `module:function` of this package yields, about `size` in all.

    Raises `ValueError` where the child fails.
    """
    module, _, name = function.partition(":")
    request = {"function": name, "argument": argument, "sizes": list(map(len, contents)), "size": size}
    request["timeout_s"] = _LEAST_TIMEOUT_S + size / _SLOWEST_BYTES_PER_S
    decoder = _borrow(module)
    try:
        arrays = decoder.ask(request, contents)
    except BaseException as error:
        decoder.close()
        if isinstance(error, OSError | struct.error):
            raise ValueError("The decoder failed.") from None
        raise
    _idle[module].append(decoder)
    return arrays


def _borrow(module: str) -> _Child:
    with suppress(IndexError):
        while not (decoder := _idle[module].pop()).is_ready:
            decoder.close()
        return decoder
    return _Child(module)


@atexit.register
def _close_idle() -> None:
    for decoders in list(_idle.values()):
        while decoders:
            decoders.pop().close()


if hasattr(os, "register_at_fork"):
    # Under multiprocessing, two processes on one pipe would get each other's images.
    os.register_at_fork(after_in_child=_idle.clear)
