"""Commands from start to exit, beside `python -c "import numpy"`."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import nibabel
import numpy as np

from benchmarks.harness import Comparison, seconds
from scanside import samples

SCANSIDE = Path(sys.executable).with_name("scanside")
TIMES = ",".join(map(str, samples.PAPER_TSL_MS))
COMMANDS = {
    "`scanside --help`": ("--help", 3),
    "`scanside t1rho --help`": ("t1rho --help", None),
    "One slice, .npy to .npz": (f"t1rho slice.npy --tsl-ms {TIMES} -o out.npz --force", None),
    "A knee, .nii to .npz": (f"t1rho knee.nii --tsl-ms {TIMES} -o out.npz --force", 14),
    "A knee, .nii to .nii.gz": (f"t1rho knee.nii --tsl-ms {TIMES} -o out.nii.gz --force", None),
    "Ten knees as a cohort": (f"t1rho cohort --cohort --tsl-ms {TIMES} -o results --force", None),
    "A head's 32 shims, .npz to .json": ("shim head.npz --mode slice -o out.json --force", None),
}


def write_inputs(folder):
    knee, head = samples.knee((256, 256, 24)), samples.head((96, 96, 32))
    nibabel.save(nibabel.Nifti1Image(knee.images, np.diag([0.7, 0.7, 4, 1])), folder / "knee.nii")
    np.save(folder / "slice.npy", knee.images[:, :, 12])
    np.savez(folder / "head.npz", b1=head.b1, mask=head.mask)
    (folder / "cohort").mkdir()
    for subject in range(10):
        (folder / "cohort" / f"{subject}.nii").hardlink_to(folder / "knee.nii")


def run():
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        call = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        for what, (arguments, target) in COMMANDS.items():
            ours, floor = seconds(
                partial(call, [SCANSIDE, *arguments.split()]),
                partial(call, [sys.executable, "-c", "import numpy"]),
            )
            yield Comparison(what, ours, "importing NumPy", floor, cost_at_most=target)
