"""A job's command, such as `scanside shim`."""

import json
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from scanside.cli.job_arguments import parse_job_arguments
from scanside.cli.progress import stage_progress
from scanside.errors import InputError
from scanside.jobs.job import Job
from scanside.jobs.options import Request

if TYPE_CHECKING:
    from scanside.jobs.results import BaseResult


def run_job(job: Job, parser: ArgumentParser, arguments: list[str]) -> int:
    """Solves here or on `--server`, then saves or prints the result. Returns the exit code."""
    given = parse_job_arguments(job, parser, arguments)
    options = job.options.parse(given.options)
    solve = partial(_solve, job, given.switches.server)
    if given.switches.cohort:
        from scanside.cli.cohort import run_cohort

        return run_cohort(job, given, options, partial(solve, only=options.format))

    output: str | None = given.switches.output
    chosen = options.format
    wanted = chosen if "format" in options.model_fields_set else None
    if output is not None:
        # Checked before the work, which may be long; `save` checks again.
        chosen = job.format_for(output, wanted)
        options = options.model_copy(update={"format": chosen})
        if Path(output).is_file() and not given.switches.force:
            raise InputError(f"output: {output} exists. Choose another name, or add --force to overwrite it.")
    elif chosen not in job.printable and (wanted or not given.switches.json):
        raise InputError(f"output: is needed for format {chosen}. Add -o PATH.")

    result = solve(given.parts, options, only=chosen if output or wanted else "json")
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if output is not None:
        result.save(output, format=chosen, force=given.switches.force)
    if given.switches.json:
        print(json.dumps(result.summary, indent=2))
    elif output is None and wanted is not None:
        sys.stdout.buffer.writelines(result.encode().chunks)
    else:
        print(job.describe(result.summary))
        if output is not None:
            print(f"Saved {output}")
    return 0


def _solve(
    job: Job, server: str | None, parts: dict[str, list[Path]], options: Request, only: str
) -> "BaseResult":
    with stage_progress() as progress:
        if server is None:
            return job.solve(parts, options, progress)
        from scanside.client import Client

        with Client(server) as client:
            return client.solve(job, parts, options, progress, only)
