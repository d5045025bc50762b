"""The pulse job: read the maps, design, and give the waveforms as the scanner takes them."""

import math
import time
from functools import partial
from typing import Any, cast

from scanside.errors import InputError
from scanside.formats.pulse.b0 import read_b0
from scanside.formats.pulse.position import position
from scanside.formats.shim.tfl_rfmap import DIRECTION_LOST, SET_NUMBERING
from scanside.jobs.arguments import PartValue, call
from scanside.jobs.job import Parts, Prepared
from scanside.jobs.ptx.scan import SentScan
from scanside.jobs.pulse import PULSE
from scanside.jobs.pulse.axes import FileAxes
from scanside.jobs.pulse.options import PulseRequest
from scanside.jobs.pulse.result import PulseResult
from scanside.jobs.results import finished
from scanside.ptx.units import GAMMA_RAD_PER_S_T, TESLA_PER_UNIT
from scanside.pulse.design import design, working_bytes
from scanside.runtime.run import Run


def design_pulse(b1: PartValue, mask: PartValue | None = None, **options: object) -> PulseResult:
    """Designs kT-points or spokes that give an even flip angle, within RF and gradient limits.

    It takes the parts of `design_shim`, and `b0_hz`. The maps need a position and a unit, and the options
    `flip_angle_deg` and `pulse_ms` are required; the others are those of `scanside pulse --help`. Raises
    `InputError`, whose message names the cause and the remedy.
    """
    return cast(PulseResult, call(PULSE, {"b1": b1, "mask": mask, **options}))


class PulseScan(SentScan):
    """A scan whose maps have a unit and a position, with any B0 map."""

    def __init__(self, parts: Parts, options: PulseRequest) -> None:
        super().__init__(parts, PULSE.parts, options)
        if self.unit is None:
            raise InputError(
                "b1_unit: a pulse needs the maps' unit, which the files do not give. Set it to nT/V or uT/V."
            )
        if self.maps.direction_assumed:
            raise InputError(
                f"slice_numbering: {DIRECTION_LOST}, and the wrong one mirrors a pulse. {SET_NUMBERING}"
            )
        self._tesla_per_unit = TESLA_PER_UNIT[self.unit]
        b0 = read_b0(self.inputs, self.grid)
        needs_thickness = options.kind == "spokes" and not options.slice_mm
        self.affine, guessed = position(
            self.inputs, self.grid, b0 and b0.grid, options.map_axes, needs_thickness
        )
        self.axes = FileAxes.of(options, guessed)
        if options.format in ("ini", "pulseq"):
            self.axes.require()
        self._load_b0 = b0 and b0.on(self.grid, self.inputs.reading)
        self.recognised["positioned"] = True
        self.recognised["parts"] += ["b0_hz"] * (b0 is not None)

    def load(self, run: Run) -> dict[str, Any]:
        """Returns `b1` and the other keywords of a pulse's design."""
        b0_hz = self._load_b0 and self._load_b0(run)
        return super().load(run) | {
            "tesla_per_unit": self._tesla_per_unit,
            "affine": self.affine,
            "b0_hz": b0_hz,
        }


def prepare(parts: Parts, options: PulseRequest) -> Prepared:
    """Reads a request's headers, and returns the call that designs its pulses."""
    scan = PulseScan(parts, options)

    def solve(run: Run) -> PulseResult:
        began = time.perf_counter()
        with run.stage("read"):
            arrays = scan.load(run)
        outcome = design(options=options, run=run, **arrays)
        scan.doubt_unit(2 * math.pi * outcome.hz_per_volt / GAMMA_RAD_PER_S_T)
        finish = partial(finished, recognised=scan.recognised, reading=scan.inputs.reading, began=began)
        result = PulseResult.of(outcome, scan.affine, scan.grid.shape, scan.axes, finish)
        result.read_from = [path.absolute() for path in scan.inputs.reading.paths]
        return result

    return Prepared(scan.memory_bytes + working_bytes(scan.maps.stack.shape, options), scan.recognised, solve)
