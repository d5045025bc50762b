"""The child's side: imports one decoder, and serves each request in a process of its own.

A request is a line of JSON, then the files. The answer is each array's size and bytes, then `END`.
"""

import faulthandler
import json
import os
import struct
import sys
from importlib import import_module
from types import ModuleType

import numpy as np

SIZE, END = struct.Struct("q"), -1
FORKS = sys.platform == "linux"
"""Elsewhere a child serves one request."""
IDLE_S = 60
_INTERPRETER_BYTES = 2**30


def _serve(decoder: ModuleType, answers: int) -> None:
    # This timer needs no GIL, so it ends a hang inside a library too.
    faulthandler.dump_traceback_later(IDLE_S, exit=True)
    request = json.loads(sys.stdin.buffer.readline())
    faulthandler.dump_traceback_later(request["timeout_s"], exit=True)
    if sys.platform == "linux":
        import resource

        # A core dump would put the upload on disk.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        most = _INTERPRETER_BYTES + 4 * (request["size"] + sum(request["sizes"]))
        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[1] < most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    contents = [sys.stdin.buffer.read(size) for size in request["sizes"]]
    with os.fdopen(answers, "wb") as answer:
        for array in getattr(decoder, request["function"])(request["argument"], contents):
            answer.writelines([SIZE.pack(array.nbytes), np.ascontiguousarray(array).data])
        answer.write(SIZE.pack(END))


def _main() -> None:
    # Decoders print to the standard output, which must carry the answers alone.
    answers = os.dup(1)
    os.dup2(2, 1)
    decoder = import_module(f"scanside.formats.isolated.{sys.argv[1]}")
    # This process never reads a request, so no file can reach the next one's decoder.
    while FORKS and os.fork():
        if os.wait()[1]:
            os._exit(1)
    _serve(decoder, answers)
    os._exit(0)


if __name__ == "__main__":
    _main()
