"""What finding and removing a noise floor adds to a mono-exponential fit."""

from functools import partial

import numpy as np

from benchmarks.harness import Comparison, compare
from benchmarks.subjects import KNEES
from scanside import fit_t1rho
from tests import measured
from tests.t1rho.noisy import decays, disc, scanned, threefold
from tests.t1rho.reference import PAPER_TSL_MS


def knee(coils, zero_fill=1, uneven=False):
    """Half tissue at SNR 50, half air. Four slices repeat, since drawing them takes longer than the fits."""
    x, y, z = KNEES["whole"]
    shape = (x, y, 4)
    clean = decays(50.0 * disc(shape), np.linspace(25, 70, x)[:, None, None], PAPER_TSL_MS)
    images = scanned(clean, threefold(shape, "bump") / 2 if uneven else 1.0, coils, zero_fill)
    return np.tile(images, (1, 1, z // 4, 1)), PAPER_TSL_MS


def run():
    scans = {
        "no floor": (knee(0), 1.2),
        "a floor of 1 channel": (knee(1), 2),
        "a floor of 8 channels": (knee(8), 2),
        "a floor of 8 channels, uneven and zero-filled": (knee(8, 2, uneven=True), 2),
    }
    if measured.DATA.is_dir():
        scans["the measured knee"] = (measured.knee(), 2)
    for what, ((images, tsl_ms), most) in scans.items():
        call = partial(fit_t1rho, images, tsl_ms)
        yield (
            row := compare(what, call, "noise=gaussian", partial(call, noise="gaussian"), cost_at_most=most)
        )
        allowed = sum(each.nbytes for each in call().maps.values()) + images.nbytes / 2
        yield Comparison(
            f"{what}, memory", row.peaks[0], "output + input / 2", allowed, cost_at_most=1, unit="B"
        )
