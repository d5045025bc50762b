"""Simulated knees: one to try, and a known answer to check an installation with."""

from functools import cache

import numpy as np

from scanside import samples
from scanside.formats.files.outgoing import Encoded
from scanside.jobs.samples import sample_zip, verdict
from scanside.jobs.t1rho import T1RHO
from scanside.jobs.t1rho.options import T1rhoRequest
from scanside.jobs.t1rho.solve import fit_t1rho

_CORONAL = np.array([[0.7, 0, 0, 0], [0, 0, -3.0, 0], [0, 0.7, 0, 0], [0, 0, 0, 1]])


@cache
def knee_zip() -> bytes:
    """Spin-lock images with their times and labels."""
    knee = samples.knee((192, 192, 12))
    times = Encoded("text/plain", "tsl_ms.txt", [" ".join(map(str, knee.tsl_ms)).encode()])
    images = knee.images.round().astype(np.int16)
    return sample_zip(_CORONAL, [times], images=images, labels=knee.labels)


def rehearse(options: T1rhoRequest) -> None:
    """Fits a small knee. A scan may show a noise floor or none, and each has kernels of its own."""
    tsl_ms = options.tsl_ms or samples.PAPER_TSL_MS
    knee = samples.knee((64, 64, 3), tuple(np.add(tsl_ms, options.t2_prep_ms or 0)))
    plain = {"tsl_ms": tsl_ms, "format": "npz", "layers": 1, "bone": None, "label_names": None}
    for noise in {options.noise, "gaussian" if options.floor_option is None else options.noise}:
        request = options.model_copy(update=plain | {"noise": noise, "motion": "none"})
        T1RHO.solve({"images": [knee.images], "labels": [knee.labels]}, request)


def check_known_answer() -> str:
    """Fits a knee without noise."""
    knee = samples.knee((48, 48, 2), noise=0)
    tissue = knee.labels > 0
    result = fit_t1rho(knee.images, knee.tsl_ms, tissue, motion="none")
    error = np.abs(result.t1rho_ms[tissue] / knee.t1rho_ms[tissue] - 1).max()
    return verdict("the known T1rho", error, result.summary["device"])
