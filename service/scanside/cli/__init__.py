"""The command line.

It is built on argparse, and loads only the chosen command, because start-up is most of a command's time.
"""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from pkgutil import resolve_name

from scanside import __version__
from scanside.cli.parser import Parser
from scanside.errors import InputError, ScansideError, ScansideWarning
from scanside.jobs.catalog import ENTRIES, JOBS

# The commands beside the jobs. Each one's module and function: `(parser, arguments) -> exit code`.
_COMMANDS = {
    "serve": ("serve:serve", "Run the service."),
    "spool": ("spool:spool", "List, retry or drop the DICOM node's undelivered work."),
    "doctor": ("doctor:command", "Check the installation, the device and a known answer for each job."),
    "demo": ("demo:demo", "Start a service, do each job on simulated data, and leave pictures."),
}
_INTERRUPTED = 130


def program() -> int:
    """`main` as a process. Collecting among the objects that numba imports would take a third of a job."""
    if sys.argv[1:2] and sys.argv[1] in ENTRIES and "--cohort" not in sys.argv:
        gc.disable()
    # Jobs hold BLAS to one thread anyway, and its others would spin while the rest is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, TextIOWrapper):  # A path may hold letters that the console's code page lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.simplefilter("ignore", ScansideWarning)  # Commands print the warnings that concern their user.
    code = main()
    if code == _INTERRUPTED:  # A shell ends its loop only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    with suppress(OSError):  # Else Python would report a broken pipe again as it exits.
        sys.stdout.close()
    gc.freeze()
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code. Errors are printed, not raised."""
    try:
        try:
            return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # As under `head`, which has all that it wants.
        return 1
    except (ScansideError, OSError) as error:
        return fail(error)
    except KeyboardInterrupt:
        return _INTERRUPTED


def fail(error: Exception) -> int:
    """Prints the one message, and gives the exit code: 2 for bad input, else 1."""
    print(f"error: {error}", file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1


def _dispatch(arguments: list[str]) -> int:
    parser = Parser(prog="scanside", description="RF shims, pulses and T1rho maps beside the MRI scanner.")
    parser.add_argument("--version", action="version", version=f"scanside {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    entries = ENTRIES | _COMMANDS
    for name, (_, summary) in entries.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(arguments[:1] or ["--help"]).command
    home, summary = entries[name]
    parser = Parser(prog=f"scanside {name}", description=summary)
    if name in ENTRIES:
        from scanside.cli.job_command import run_job

        return run_job(JOBS[name], parser, arguments[1:])
    return int(resolve_name(f"scanside.cli.{home}")(parser, arguments[1:]) or 0)
