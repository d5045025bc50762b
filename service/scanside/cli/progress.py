"""A progress bar on the terminal, for work that turns out to be long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

    from scanside.runtime.run import OnProgress

_LONG_S = 1.0


def progress_bar() -> "Progress":
    """A bar on standard error, which is drawn only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


@contextmanager
def stage_progress() -> Iterator["OnProgress | None"]:
    """A callback for `Run.progress`. Short work ends before the bar, or its library, is loaded."""
    show_after = time.monotonic() + _LONG_S
    lock = threading.Lock()
    bar: Progress | None = None

    def update(stage: str, done: int, total: int) -> None:
        nonlocal bar
        if time.monotonic() < show_after:
            return
        with lock:
            if bar is None:
                bar = stack.enter_context(progress_bar())
                bar.add_task(stage)
            bar.update(bar.task_ids[0], description=stage, completed=done, total=total)

    with ExitStack() as stack:
        yield update if sys.stderr.isatty() else None
