"""What a process that serves sets up, whichever its doors."""

import sys

from scanside.runtime.memory import share_one_heap
from scanside.serving.logs import log_as_json

# By default a thread that parses DICOM, or compiles, keeps the GIL for 5 ms at each of a shim's hand-overs.
_GIL_SWITCH_S = 2e-4


def set_up_process() -> None:
    """Call it before any thread starts."""
    share_one_heap()
    log_as_json()
    sys.setswitchinterval(_GIL_SWITCH_S)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would put a patient's images on disk.
