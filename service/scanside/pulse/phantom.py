"""A pulse whose pattern shows whether the scanner plays the gradients along the axes that it was sent.

Eight sub-pulses of the baseline at the corners of a cube in k-space give a flip angle of

    target · Π |sin(π (r − d) / λ)|

over the three axes: a dark plane across each. The planes lie to the right, the front and the head of the
phantom's centre, each at another distance, so a mirrored or exchanged axis moves one.
"""

import numpy as np

from scanside.errors import InputError
from scanside.ptx.forms import Reals
from scanside.pulse.regions import Design
from scanside.pulse.timing import Timing

PLANES_MM = (10.0, 25.0, 40.0)
"""How far each dark plane is from the centre: towards the right, the front and the head."""

# In the order of a Gray code, so that each blip runs along one axis.
_CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [1, 1, 1], [1, 0, 1], [0, 0, 1]])


def wavenumber_rad_mm(size_mm: float) -> float:
    """Returns `2π / λ`, at which a phantom of that size has only one dark plane on each axis."""
    return 2 * np.pi / (size_mm / 2 + 1.5 * max(PLANES_MM))


def phantom_check(timing: Timing, baseline: Design, size_mm: float) -> Design:
    """Returns the pulse. At its brightest it has the flip angle of the `baseline`, which is one sub-pulse."""
    wavenumber = wavenumber_rad_mm(size_mm)
    if timing.step_rad_mm < wavenumber:
        raise InputError("pulse_ms: is too short for the phantom check's blips. Give 1 ms or more.")
    phases: Reals = _CORNERS @ (np.pi - wavenumber * np.array(PLANES_MM))
    peak = baseline.volts * baseline.timing.shape.sum() / (len(_CORNERS) * timing.shape.sum())
    steps = np.diff(_CORNERS, axis=0) * wavenumber / timing.step_rad_mm
    return Design(timing, baseline.regions, peak * np.exp(1j * phases)[:, None], steps[None])
