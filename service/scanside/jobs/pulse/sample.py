"""Simulated maps: a head to try, and a known answer to check an installation with."""

from functools import cache

import numpy as np

from scanside import samples
from scanside.formats.files.outgoing import json_file
from scanside.jobs.pulse.solve import design_pulse
from scanside.jobs.samples import sample_zip, verdict
from scanside.ptx.units import GAMMA_RAD_PER_S_T
from scanside.settings import settings


@cache
def head_zip() -> bytes:
    """Returns B1+ maps of 8 channels at 7 T in nT/V, with a mask, and a B0 offset above the sinuses."""
    head, unit = samples.head((64, 64, 16)), json_file({"Units": "nT/V"}, "b1.json")
    return sample_zip(head.affine, [unit], b1=head.b1, mask=head.mask.view(np.uint8), b0_hz=head.b0_hz)


def check_known_answer() -> str:
    """Designs for maps that are the same everywhere, where the flip angle is γ times the RF's area."""
    channels = len(settings().channel_order or range(8))
    b1 = np.broadcast_to(np.exp(1j * np.arange(channels)), (8, 8, 2, channels))
    maps = sample_zip(
        np.diag([20.0, 20, 20, 1]), b1=b1.astype(np.complex64), mask=np.ones(b1.shape[:3], np.uint8)
    )
    result = design_pulse(
        maps, flip_angle_deg=90, pulse_ms=1, points=1, b1_unit="uT/V", max_power_ratio=1.001
    )
    area = np.abs(result.pulses[0].rf_volts).sum() * 1e-6 * result.pulses[0].raster_us
    return verdict(
        "the known flip angle", abs(GAMMA_RAD_PER_S_T * 1e-6 * area / (np.pi / 2) - 1), result.device
    )
