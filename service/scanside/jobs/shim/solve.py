"""The shim job: read the maps, design, and give the weights as the scanner takes them."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

from scanside.errors import InputError
from scanside.formats.files.incoming import Source
from scanside.formats.parts.gathering import PartFiles
from scanside.formats.parts.overlays import read_overlay
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.b1 import TESLA_PER_UNIT, B1Maps, read_b1, unit_named
from scanside.formats.shim.convention import Convention
from scanside.formats.shim.tfl_rfmap import GAMMA_RAD_PER_S_T, check_direction
from scanside.jobs.arguments import split_arguments
from scanside.jobs.job import Prepared
from scanside.jobs.results import finished, require_study
from scanside.jobs.shim import SHIM
from scanside.jobs.shim.limits import SentLimits
from scanside.jobs.shim.options import ShimRequest
from scanside.jobs.shim.result import ShimResult, Solved
from scanside.jobs.shim.weights import SentWeights, for_the_scanner
from scanside.ptx.masks import box_mask
from scanside.runtime.run import Run
from scanside.shim.design import design, working_bytes

_IMAGE_PARTS = ("mask", "voxel_weights", "target_map")
_OUTPUT_BYTES_PER_VOXEL = 32


def design_shim(b1: Any, mask: Any = None, **options: Any) -> ShimResult:
    """Designs RF shim weights `w` that make the field `|b1 @ w|` uniform, within power and SAR limits.

    `b1` is complex, `(x, y, z, channels)` or `(x, y, channels)`. It, `mask`, and the parts that go by keyword
    (`vops`, `baseline`, ...) may each be an array, a path, or a list of paths. The options are those of
    `scanside shim --help`. Raises `InputError`, whose message names the cause and the remedy.
    """
    parts, request = split_arguments(SHIM, {"b1": b1, "mask": mask, **options})
    return cast(ShimResult, SHIM.solve(parts, request))


def prepare(parts: Mapping[str, Sequence[Source]], options: ShimRequest) -> Prepared:
    """Reads a request's headers, and returns the call that designs its shims."""
    inputs = RequestFiles(parts, SHIM.parts, options.variables)
    maps = read_b1(inputs, options.channel_axis, options.series or (), options.slice_numbering)
    stack, unit = maps.stack, _unit(maps, options)
    if options.format == "dicom":
        require_study(maps.origin)
    convention = Convention.of_site(stack.count)
    options = _with_target(options, unit)
    images = {name: loader for name in _IMAGE_PARTS if (loader := read_overlay(inputs, name, stack.grid))}
    limits = SentLimits(inputs, options, convention)
    weights = SentWeights(inputs, options, maps, convention)
    recognised = stack.recognised() | {"channels": stack.count, "unit": unit, "vops": limits.vop_count}
    recognised["parts"] = [*images, *limits.parts, *weights.parts]
    in_volts = (unit is not None and options.target is not None) or options.tr_ms is not None
    if options.tr_ms is not None and options.target is not None and unit is None:
        inputs.reading.warn("The maps give no unit, so target over the maps was taken to be in volts.")

    def solve(run: Run) -> ShimResult:
        began = time.perf_counter()
        with run.stage("read"):
            b1 = stack.load(run)
            arrays = {name: load(run) for name, load in images.items()}
            arrays |= limits.matrices()
            scanner = limits.of_the_scanner()
        if maps.direction_assumed and options.box_mm and stack.grid.affine is not None:
            check_direction(box_mask(options.box_mm, stack.grid.affine, stack.grid.shape3))
        if maps.direction_assumed and _has_position(inputs.sent("mask")):
            check_direction(arrays["mask"])
        outcome = design(
            b1,
            options,
            run,
            scanner=scanner,
            voxel_mm=stack.grid.voxel_mm,
            affine=stack.grid.affine,
            drive_unit="V" * in_volts,
            **arrays,
            **weights.for_the_maps(b1),
        )
        reply = finished(outcome.reply(), recognised, inputs.reading, began)
        reply["field_unit"] = unit.removesuffix("/V") if unit and in_volts else None
        reply["drive_unit"] = "V" if in_volts else None
        for_the_scanner(reply, convention)
        result = ShimResult(reply, Solved(outcome, stack.grid, convention, maps.origin))
        result.read_from = [path.absolute() for path in inputs.reading.paths]
        return result

    output_bytes = _OUTPUT_BYTES_PER_VOXEL * math.prod(stack.grid.shape)
    memory_bytes = (
        inputs.reading.memory_bytes + working_bytes(stack.shape, limits.matrix_count) + output_bytes
    )
    return Prepared(memory_bytes, recognised, solve)


def _unit(maps: B1Maps, options: ShimRequest) -> str | None:
    given = unit_named(options.b1_unit or "")
    if given and maps.unit and given != maps.unit:
        raise InputError(f"b1_unit: is {given}, but these files are read in {maps.unit}. Leave it out.")
    return maps.unit or given


def _has_position(sent: PartFiles | None) -> bool:
    return sent is not None and bool(sent.dicom or any(holder.affine is not None for holder in sent.holders))


def _with_target(options: ShimRequest, unit: str | None) -> ShimRequest:
    """A flip angle as the field that gives it, so that the drive comes out in volts."""
    if options.flip_angle_deg is None or options.pulse_ms is None:
        return options
    if unit is None:
        raise InputError("flip_angle_deg: needs the maps' unit, which the files do not give. Set b1_unit.")
    area_s = 1e-3 * options.pulse_ms * options.pulse_integral
    tesla = math.radians(options.flip_angle_deg) / (GAMMA_RAD_PER_S_T * area_s)
    return options.model_copy(update={"target": tesla / TESLA_PER_UNIT[unit]})
