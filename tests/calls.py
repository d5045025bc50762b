"""Counts Python and C calls, which stand for the time that threads spend waiting on each other's GIL."""

import sys


def count_calls(work, outside=None):
    """Of this thread, in a second run. What happens inside the module `outside` is left out."""
    calls = depth = 0

    def count(frame, event, _):
        nonlocal calls, depth
        if outside and frame.f_code.co_filename == outside.__file__:
            depth += {"call": 1, "return": -1}.get(event, 0)
        calls += event in ("call", "c_call") and not depth

    work()
    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls
