"""`scanside demo`: a real service, each job on a simulated scan, and their pictures."""

import json
import os
import subprocess
import sys
import threading
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scanside.errors import SetupError

# A site's other settings would open its gateways, or ask for its key or its scanner's conventions.
_KEPT_SETTINGS = ("SCANSIDE_DEVICE", "SCANSIDE_THREADS", "SCANSIDE_MODELS")


def demo(parser: ArgumentParser, arguments: list[str]) -> None:
    """Prints each result, and saves its picture."""
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("demo-output"),
        metavar="FOLDER",
        help="Default: demo-output.",
    )
    folder = parser.parse_args(arguments).output
    from scanside.client import Client
    from scanside.formats.files.incoming import Upload
    from scanside.jobs.catalog import JOBS

    folder.mkdir(parents=True, exist_ok=True)
    print("Starting the service. The very first start compiles its kernels, which takes a while.", flush=True)
    pictures = []
    with _service() as url, Client(url) as client:
        for job in JOBS.values():
            if (sample := job.sample()) is None:
                continue
            print(f"\nPOST {url}/v1/{job.name}: {sample.caption}\n")
            parts = {job.main_part: [Upload("sample.zip", sample.zip)]}
            result = client.solve(job, parts, job.options.parse(sample.options))
            print(job.describe(result.summary))
            for warning in result.warnings:
                print(f"warning: {warning}")
            pictures.append(folder / f"{job.name}.png")
            result.plot().savefig(pictures[-1])
    print(f"\nThe pictures are {', '.join(map(str, pictures))}.")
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
