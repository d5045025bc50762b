"""`scanside demo`: a real service, both jobs on simulated scans, and their pictures."""

import json
import os
import subprocess
import sys
import threading
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scanside.cli.tables import describe_summary
from scanside.errors import SetupError

# A site's other settings would open its gateways, or ask for its key or its scanner's conventions.
_KEPT_SETTINGS = ("SCANSIDE_DEVICE", "SCANSIDE_THREADS", "SCANSIDE_MODELS")


def demo(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("demo-output"),
        metavar="FOLDER",
        help="Default: demo-output.",
    )
    folder = parser.parse_args(arguments).output
    from scanside.api.console.samples import SAMPLES
    from scanside.client import Client
    from scanside.formats.files.incoming import Upload
    from scanside.jobs.catalog import SHIM, T1RHO

    folder.mkdir(parents=True, exist_ok=True)
    print("Starting the service. The very first start compiles its kernels, which takes a while.", flush=True)
    with _service() as url, Client(url) as client:
        for job, subject, options in (
            (SHIM, "a simulated 7 T head with 8 channels", {"mode": "slice"}),
            (T1RHO, "a simulated knee, whose cartilage (label 3) has 42 ms", {"with_images": True}),
        ):
            print(f"\nPOST {url}/v1/{job.name}: {subject}\n")
            parts = {next(iter(job.parts)): [Upload("sample.zip", SAMPLES[job.name]())]}
            result = client.solve(job, parts, job.options.parse(options))
            print(describe_summary(job.name, result.summary))
            for warning in result.warnings:
                print(f"warning: {warning}")
            result.plot().savefig(folder / f"{job.name}.png")
    print(f"\nThe pictures are {folder / 'shim.png'} and {folder / 't1rho.png'}.")
    print("For your own scans, run `scanside serve` and open the address that it gives.")


@contextmanager
def _service() -> Iterator[str]:
    """The address of a service on a free loopback port, once it is ready."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_SETTINGS or not name.upper().startswith("SCANSIDE_")
    }
    command = [sys.executable, "-m", "scanside", "serve", "--port", "0"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = iter(process.stderr or ())
            url = _await_readiness(log)
            # The service would stall on a full pipe.
            threading.Thread(target=list, args=(log,), daemon=True).start()
            yield url
        finally:
            process.terminate()
            process.wait()


def _await_readiness(log: Iterator[str]) -> str:
    url = line = ""
    for line in log:
        entry = json.loads(line) if line.startswith("{") else {}
        url = entry.get("url", url)
        if entry.get("message") == "Ready":
            return str(url)
    raise SetupError(f"The service did not start. {line.removeprefix('error: ').strip()}")
