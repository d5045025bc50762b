"""The shim job: read the maps, design, and give the weights as the scanner takes them."""

import math
import time
from typing import Any, cast

import numpy as np

from scanside.errors import InputError
from scanside.formats.shim.convention import Convention
from scanside.jobs.arguments import PartValue, call
from scanside.jobs.job import Parts, Prepared
from scanside.jobs.ptx.scan import SentScan
from scanside.jobs.results import finished, require_study
from scanside.jobs.shim import SHIM
from scanside.jobs.shim.options import ShimRequest
from scanside.jobs.shim.result import ShimResult, Solved
from scanside.ptx.units import GAMMA_RAD_PER_S_T, TESLA_PER_UNIT
from scanside.runtime.run import Run
from scanside.shim.design import design

_OUTPUT_BYTES_PER_VOXEL = 32


def design_shim(b1: PartValue, mask: PartValue | None = None, **options: object) -> ShimResult:
    """Designs RF shim weights `w` that make the field `|b1 @ w|` uniform, within power and SAR limits.

    `b1` is complex, `(x, y, z, channels)` or `(x, y, channels)`. It, `mask`, and the parts that go by keyword
    (`vops`, `baseline`, ...) may each be an array, a path, or a list of paths. The options are those of
    `scanside shim --help`. Raises `InputError`, whose message names the cause and the remedy.
    """
    return cast(ShimResult, call(SHIM, {"b1": b1, "mask": mask, **options}))


def prepare(parts: Parts, options: ShimRequest) -> Prepared:
    """Reads a request's headers, and returns the call that designs its shims."""
    scan = SentScan(parts, SHIM.parts, options)
    unit, grid, reading = scan.unit, scan.grid, scan.inputs.reading
    if options.format == "dicom":
        require_study(scan.maps.origin)
    options = _with_target(options, unit)
    in_volts = (unit is not None and options.target is not None) or options.tr_ms is not None
    if options.tr_ms is not None and options.target is not None and unit is None:
        reading.warn("The maps give no unit, so target over the maps was taken to be in volts.")

    def solve(run: Run) -> ShimResult:
        began = time.perf_counter()
        with run.stage("read"):
            arrays = scan.load(run)
        outcome = design(options=options, run=run, affine=grid.affine, drive_unit="V" * in_volts, **arrays)
        if unit and in_volts:
            scan.doubt_unit(TESLA_PER_UNIT[unit] * outcome.target / outcome.baseline.scale)
        reply = finished(outcome.reply(), scan.recognised, reading, began)
        reply["field_unit"] = unit.removesuffix("/V") if unit and in_volts else None
        reply["drive_unit"] = "V" if in_volts else None
        _for_the_scanner(reply, scan.convention)
        result = ShimResult(reply, Solved(outcome, grid, scan.convention, scan.maps.origin))
        result.read_from = [path.absolute() for path in reading.paths]
        return result

    return Prepared(
        scan.memory_bytes + _OUTPUT_BYTES_PER_VOXEL * math.prod(grid.shape), scan.recognised, solve
    )


def _for_the_scanner(reply: dict[str, Any], convention: Convention) -> None:
    """Rewrites each set of weights in the scanner's order, with its most loaded channel and any volts."""
    points = reply["tradeoff"]["points"] if reply["tradeoff"] else []
    every = [reply["baseline"], *[shim for part in (reply, *points) for shim in part["shims"]]]
    convention.reply_out(reply, every)
    most_loaded = np.argmax([weights["magnitude"] for weights in every], axis=1) + 1
    for weights, channel in zip(every, most_loaded.tolist(), strict=True):
        weights["peak_channel"] = channel
        if reply["drive_unit"]:
            peak = weights.get("bands", 1) * weights["scale"]
            weights["volts"] = [peak * magnitude for magnitude in weights["magnitude"]]


def _with_target(options: ShimRequest, unit: str | None) -> ShimRequest:
    """A flip angle as the field that gives it, so that the drive comes out in volts."""
    if options.flip_angle_deg is None or options.pulse_ms is None:
        return options
    if unit is None:
        raise InputError("flip_angle_deg: needs the maps' unit, which the files do not give. Set b1_unit.")
    area_s = 1e-3 * options.pulse_ms * options.pulse_integral
    tesla = math.radians(options.flip_angle_deg) / (GAMMA_RAD_PER_S_T * area_s)
    return options.model_copy(update={"target": tesla / TESLA_PER_UNIT[unit]})
