"""Simulated maps: a head to try, and a known answer to check an installation with."""

from functools import cache

import numpy as np

from scanside import samples
from scanside.jobs.samples import sample_zip, verdict
from scanside.jobs.shim.solve import design_shim
from scanside.settings import settings

_AXIAL = np.diag([2.3, 2.3, 8.0, 1.0])


@cache
def head_zip() -> bytes:
    """B1+ maps of 8 channels at 7 T, with a mask."""
    head = samples.head((96, 96, 12))
    return sample_zip(_AXIAL, b1=head.b1, mask=head.mask.view(np.uint8))


def check_known_answer() -> str:
    """Maps built so that one known drive, and no other, gives a perfectly uniform field."""
    order = np.array(settings().channel_order or range(1, 9)) - 1
    shape, rng = (24, 24, len(order)), np.random.default_rng(0)
    truth = rng.uniform(0.7, 1.3, len(order)) * np.exp(2j * np.pi * rng.random(len(order)))
    truth /= np.linalg.norm(truth)
    ripple = 0.3 * (rng.standard_normal(shape) + 1j * rng.standard_normal(shape))
    b1 = ripple + (1 - ripple @ truth)[..., None] * truth.conj()

    result = design_shim(b1, np.ones((24, 24), bool))
    weights = result.weights[0] / np.linalg.norm(result.weights[0])
    truth = truth[order].conj() if settings().conjugate_weights else truth[order]
    common_phase = np.exp(1j * np.angle(np.vdot(truth, weights)))
    return verdict("the known weights", np.linalg.norm(weights - common_phase * truth), result.device)
