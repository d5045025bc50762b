"""How the files beside this one were made, by release 0.1.0 from simulated scans.

They stand for what users have stored, so never make them again with later code.
"""

import os
import shutil
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CHANGED_NS = 1_700_000_000 * 10**9
"""A record holds its inputs' times of change, which git does not keep."""
COHORTS = {
    "shim": ["--mode", "slice", "--max-power-ratio", "1.5", "--format", "npz"],
    "t1rho": ["--tsl-ms", "1,10,30,60", "--uncertainty", "--with-images", "--bounds", "t1rho_ms=5:300"],
}
RECIPE = {"epochs": 2, "samples": 4000, "seed": 3}


def copy_study(job, folder):
    """The cohort's inputs, as they were when its results were made."""
    study = shutil.copytree(HERE / job / "study", folder / "study")
    for path in study.iterdir():
        os.utime(path, ns=(CHANGED_NS, CHANGED_NS))
    return study


def _make():
    import nibabel

    import scanside
    from scanside import samples
    from scanside.cli import main
    from scanside_train.t1rho.adaptive import AdaptiveLesson
    from scanside_train.t1rho.recipe import Recipe
    from scanside_train.t1rho.release import train_and_release
    from scanside_train.t1rho.training import epochs

    head, knee = samples.head((16, 16, 2)), samples.knee((24, 24, 2), tsl_ms=(1, 10, 30, 60))
    studies = {
        "shim": {"s01": head.b1.astype(np.complex64), "s01_mask": head.mask.astype(np.uint8)},
        "t1rho": {"s01": knee.images.astype(np.float32), "s01_labels": knee.labels.astype(np.uint8)},
    }
    for job, images in studies.items():
        (HERE / job / "study").mkdir(parents=True)
        for name, image in images.items():
            nibabel.save(nibabel.Nifti1Image(image, np.diag([2, 2, 3, 1])), HERE / job / f"study/{name}.nii")
        with tempfile.TemporaryDirectory() as folder:
            study = copy_study(job, Path(folder))
            assert main([job, str(study), "--cohort", "-o", str(HERE / job / "results"), *COHORTS[job]]) == 0

    vops = np.eye(8)[None] + 0.1 * np.ones((2, 8, 8))
    limits = {
        "b1_unit": "nT/V",
        "flip_angle_deg": 10,
        "pulse_ms": 1,
        "tradeoff": "power",
        "tradeoff_points": 2,
    }
    scanside.design_shim(head.b1, head.mask, vops=vops, **limits).save(HERE / "shim/tradeoff.npz")
    knee = samples.knee((16, 16, 1))
    fit = scanside.fit_t1rho(knee.images, knee.tsl_ms, labels=knee.labels, model="auto", spin_lock_hz=500)
    fit.save(HERE / "t1rho/auto.npz")

    recipe = Recipe(**RECIPE)
    list(islice(epochs(AdaptiveLesson(recipe), HERE / "t1rho-mono.checkpoint"), 1))
    train_and_release(recipe, HERE / "models")
    (HERE / "models/t1rho-mono.checkpoint").unlink()
    os.environ["SCANSIDE_MODELS"] = str(HERE / "models")
    scanside.settings.settings.cache_clear()
    scanside.runtime.networks.load_network.cache_clear()
    fit = scanside.fit_t1rho(
        knee.images, knee.tsl_ms, knee.labels > 0, method="dl", motion="none", with_images=True
    )
    fit.save(HERE / "t1rho/network.npz")


if __name__ == "__main__":
    _make()
