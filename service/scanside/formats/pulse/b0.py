"""The off-resonance map, in Hz, on the B1+ maps' grid."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.limits import Reading
from scanside.formats.parts.overlays import Loader, Overlay, placed, read_unplaced
from scanside.formats.parts.request_files import RequestFiles
from scanside.options import quoted
from scanside.runtime.run import Run
from scanside.volume import Grid, resample

_HZ_PER_UNIT = {"hz": 1.0, "rad/s": 1 / (2 * math.pi)}


class B0Map(NamedTuple):
    """As it came, with the factor that brings it to Hz."""

    overlay: Overlay
    hz_per_unit: float

    @property
    def grid(self) -> Grid:
        """Its own."""
        return self.overlay.grid

    def on(self, target: Grid, reading: Reading) -> Loader:
        """Loads it on another grid: interpolated linearly, and NaN beyond its edge."""
        source, affine = self.grid.affine, target.affine
        if source is None or affine is None or target.matches(self.grid):
            load = placed(self.overlay, target, reading)
            return lambda run: load(run) * self.hz_per_unit
        reading.memory_bytes += 24 * (math.prod(self.grid.shape) + math.prod(target.shape))

        def interpolate(run: Run) -> NDArray[np.float64]:
            from scipy.ndimage import affine_transform

            values = self.overlay.load(run).reshape(self.grid.shape3) * np.float64(self.hz_per_unit)
            mapping = np.linalg.solve(source, affine)
            linear = affine_transform(values, mapping, output_shape=target.shape3, order=1, mode="nearest")
            return np.where(resample(np.isfinite(values), source, affine, target.shape3), linear, np.nan)

        return interpolate


def read_b0(inputs: RequestFiles, target: Grid) -> B0Map | None:
    """Returns the part `b0_hz`, if the request has it. Refuses a field map that is still a phase image."""
    overlay = read_unplaced(inputs, "b0_hz", target)
    if overlay is None:
        return None
    sent = inputs.sent("b0_hz")
    sidecar = sent.holders[0].sidecar if sent and sent.holders else {}
    is_phase = (
        bool(sent and not sent.holders) or "EchoTime1" in sidecar or "PHASE" in sidecar.get("ImageType", ())
    )
    if (is_phase and "Units" not in sidecar) or overlay.dtype.kind not in "iuf":
        raise InputError("b0_hz: is a phase, DICOM or complex image. Send an offset in Hz, as NIfTI.")
    # An AdjDataUser's unit is that of its B1+ maps.
    unit = "Hz" if sidecar.get("Units") in (None, "uT/V") else str(sidecar["Units"])
    if unit.lower() not in _HZ_PER_UNIT:
        raise InputError(f"b0_hz: its sidecar gives the unit {quoted(unit)}. Send it in Hz or rad/s.")
    return B0Map(overlay, _HZ_PER_UNIT[unit.lower()])
