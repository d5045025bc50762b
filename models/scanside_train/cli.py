"""`scanside-train`."""

import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from pydantic import ValidationError

from scanside import __version__
from scanside.cli import fail
from scanside.errors import InputError, ScansideError, ScansideWarning, SetupError
from scanside.options import describe


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code: 2 for bad input, 1 for any other failure."""
    try:
        # Training makes thousands of results, and nobody reads their warnings.
        with warnings.catch_warnings(action="ignore", category=ScansideWarning):
            _dispatch(arguments)
    except (ScansideError, OSError) as error:
        return fail(error)
    return 0


def _dispatch(arguments: Sequence[str] | None) -> None:
    if not (find_spec("torch") and find_spec("cyclopts")):
        raise SetupError('Training needs the `train` extra. In the checkout, run: pip install ".[train]"')
    from cyclopts import App, CycloptsError

    from scanside_train.neighbours import commands as neighbours
    from scanside_train.pulse import commands as pulse
    from scanside_train.shim import commands as shim
    from scanside_train.t1rho import commands as t1rho

    app = App(name="scanside-train", help="Train the networks that scanside serves.", version=__version__)
    app.command(t1rho.train, name="t1rho")
    app.command(neighbours.train, name="neighbours")
    app.command(shim.train, name="shim")
    app.command(shim.universal, name="universal")
    app.command(pulse.universal, name="universal-pulse")
    reproduce = app.command(App(name="reproduce", help="Repeat a paper's experiments."))
    reproduce.command(t1rho.reproduce, name="t1rho")
    reproduce.command(shim.reproduce, name="shim")
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except CycloptsError as error:
        cause = error.__cause__
        raise InputError(describe(cause) if isinstance(cause, ValidationError) else str(error)) from None


if __name__ == "__main__":
    sys.exit(main())
