"""Start-up, and what only the command line has, beside `python -c "import numpy"`."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import subjects
from benchmarks.harness import SCANSIDE, Comparison, Cost, command_cost
from tests.formats import scans
from tests.servers import running


def commands(knee, url):
    """What each is, its arguments, its repeats and its target."""
    times = f"--tsl-ms {','.join(map(str, knee.tsl_ms))} --force"
    yield "`scanside --help`", "--help", 9, 3
    yield "`scanside t1rho --help`", "t1rho --help", 5, None
    yield "A knee, .nii to .npz", f"t1rho knee.nii {times} -o out.npz", 9, 14
    yield "A knee, .nii to .nii.gz files", f"t1rho knee.nii {times} -o out.nii.gz", 3, None
    yield "A knee, with `--server`", f"t1rho knee.nii {times} -o out.npz --server {url}", 3, None
    yield "Ten knees as a cohort", f"t1rho cohort --cohort {times} -o results", 3, None
    yield "`scanside doctor`", "doctor", 1, None


def _median(costs):
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def run():
    knee = subjects.knee("whole")
    with tempfile.TemporaryDirectory() as name, running() as server:
        folder = scans.folder_of(
            [scans.nifti(knee.values, np.diag([0.7, 0.7, 4, 1]), "knee.nii")], Path(name)
        )
        (folder / "cohort").mkdir()
        for subject in range(10):
            (folder / "cohort" / f"{subject}.nii").hardlink_to(folder / "knee.nii")
        for what, arguments, repeats, target in commands(knee, server.url):
            both = [SCANSIDE, *arguments.split()], [sys.executable, "-c", "import numpy"]
            rounds = [[command_cost(command, folder) for command in both] for _ in range(repeats + 1)]
            ours, floor = map(_median, zip(*rounds[1:], strict=True))
            yield Comparison.of(what, ours, "importing NumPy", floor, cost_at_most=target)
