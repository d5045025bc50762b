"""Where torch trains."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from scanside.errors import SetupError
from scanside.settings import settings


def training_device() -> torch.device:
    """A GPU when there is one, unless `SCANSIDE_DEVICE` says otherwise."""
    choice = settings().device
    if choice == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if choice != "cpu" and not torch.cuda.is_available():
        raise SetupError(f"SCANSIDE_DEVICE={choice}, but torch finds no GPU. Install a CUDA build of torch.")
    return torch.device(choice)


@contextmanager
def tuned_cpu(threads: int | None = None) -> Iterator[None]:
    """Inside, torch treats subnormal numbers as 0, and uses this many threads if a count is given."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    # Signals that have decayed to almost nothing would slow a CPU down several times.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
