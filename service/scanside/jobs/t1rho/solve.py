"""The T1ρ job: read the series and its times, fit, and keep the geometry for the maps."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.files.incoming import Source
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.t1rho.images import read_images
from scanside.formats.t1rho.screening import Screening
from scanside.formats.t1rho.times import TimeTag
from scanside.jobs.arguments import call
from scanside.jobs.job import Prepared
from scanside.jobs.results import finished, require_study
from scanside.jobs.t1rho import T1RHO
from scanside.jobs.t1rho.options import T1rhoRequest
from scanside.jobs.t1rho.overlays import Overlays
from scanside.jobs.t1rho.regions import BYTES_PER_VOXEL, Regions
from scanside.jobs.t1rho.result import T1rhoResult
from scanside.runtime.run import Run
from scanside.settings import settings
from scanside.t1rho.fit import fit, working_bytes
from scanside.t1rho.fitter import map_names
from scanside.t1rho.inputs import checked_protocol
from scanside.t1rho.protocol import Protocol

Column = float | tuple[float, ...] | None

# Formats other than npz hold a copy of each float32 map while they are written.
_COPIED_FORMATS = ("nifti", "dicom", "mat", "html", "png")


def fit_t1rho(images: Any, tsl_ms: Any = None, mask: Any = None, **options: Any) -> T1rhoResult:
    """Fits T1ρ in each voxel of `images`, which are `(x, y, z, times)` or `(x, y, times)`.

    `images` and each other part may be an array, a path, or a list of paths; `images` also a list of
    arrays, one per time. `tsl_ms` can be left out where the files record the times. The options are those of
    `scanside t1rho --help`. Raises `InputError`, whose message names the cause and the remedy.
    """
    return cast(T1rhoResult, call(T1RHO, {"images": images, "tsl_ms": tsl_ms, "mask": mask, **options}))


def prepare(parts: Mapping[str, Sequence[Source]], options: T1rhoRequest) -> Prepared:
    """Reads the request's headers, and says what solving it will take."""
    if options.format == "csv":
        options = options.for_table()
    inputs = RequestFiles(parts, T1RHO.parts, options.variables)
    lists = (options.t2_prep_ms, _per_image(options.spin_lock_hz))
    source = read_images(
        inputs, options.tsl_ms, time_tag(options), options.time_axis, options.series or (), *lists
    )
    stack, tsl_ms = source.stack, source.times.ms
    overlays = Overlays(inputs, stack.grid)
    labels = overlays.sent.get("labels")
    regions = Regions(inputs, options, stack.grid, labels.label_names if labels else None)
    if options.format == "dicom":
        require_study(source.origin)
    protocol = Protocol(
        tsl_ms,
        _settled("t2_prep_ms", options.t2_prep_ms, source.t2_prep_ms),
        _settled("spin_lock_hz", options.spin_lock_hz, source.spin_lock_hz),
    )
    fitted, kept = checked_protocol(protocol, options, stack.shape)
    recognised: dict[str, Any] = stack.recognised() | {
        "tsl_ms": list(tsl_ms),
        "tsl_from": source.times.source,
    }
    recognised |= {"parts": overlays.parts, "series": source.series}

    def solve(run: Run) -> T1rhoResult:
        began = time.perf_counter()
        with run.stage("read"):
            images = stack.load(run)
            elapsed_ms = np.add(tsl_ms, protocol.t2_prep_ms or 0).tolist()
            screening = Screening(
                images, elapsed_ms, options.skip, inputs.reading, is_one_decay=fitted.is_one_decay
            )
            is_unexplained = fitted.t2_prep_ms is None and fitted.is_one_decay
            images, gaps = screening.screened(source.paired_by_order, source.acquired * is_unexplained)
        reference = np.arange(len(tsl_ms))[kept][fitted.elapsed_ms.argmin()]
        arrays, anatomy = overlays.load(images[..., reference], run)
        arrays |= (label_maps := regions.maps(arrays.get("labels"), run))
        outcome = fit(
            images,
            protocol,
            options,
            run,
            voxel_mm=stack.grid.voxel_mm,
            excitations=source.excitations,
            **_without(gaps, arrays),
        )
        outcome.summary["motion"]["anatomy"] = anatomy
        summary = finished(outcome.summary, recognised, inputs.reading, began)
        regions.name(summary)
        result = T1rhoResult(
            outcome.maps, summary, stack.grid.affine, outcome.images, source.origin, **label_maps
        )
        result.read_from = [path.absolute() for path in inputs.reading.paths]
        return result

    memory_bytes = inputs.reading.memory_bytes + working_bytes(
        stack.shape, stack.dtype, options, labelled=bool(labels), protocol=fitted
    )
    memory_bytes += BYTES_PER_VOXEL * math.prod(stack.grid.shape) * bool(labels)
    if stack.dtype.kind == "c":  # Its magnitudes may be fitted in its place.
        memory_bytes += math.prod(stack.shape) * stack.dtype.itemsize // 2
    if options.format in _COPIED_FORMATS:
        names = map_names(options.models_for(fitted), is_complex=True, uncertainty=True)
        memory_bytes += 4 * len(names) * math.prod(stack.grid.shape)
    return Prepared(memory_bytes, recognised, solve)


def _per_image(column: Column) -> tuple[float, ...] | None:
    return column if isinstance(column, tuple) and len(column) > 1 else None


def _settled(name: str, given: Column, recorded: Column) -> Column:
    """The option goes before the files, but one value never hides that they record several."""
    if given is not None and not _per_image(given) and len(set(_per_image(recorded) or ())) > 1:
        raise InputError(
            f"{name}: is one value, but the files record several. Leave it out, or give one per image."
        )
    return recorded if given is None else given


def _without(gaps: NDArray[np.bool_] | None, arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return arrays if gaps is None else arrays | {"mask": np.where(gaps, False, arrays.get("mask", True))}


def time_tag(options: T1rhoRequest) -> TimeTag | None:
    """Where the files record each image's time, by the request or else the site."""
    if options.tsl_tag is not None:
        return TimeTag(options.tsl_tag.strip(), options.tsl_unit, required=True)
    name = settings().tsl_tag
    return None if name is None else TimeTag(name.strip(), settings().tsl_unit, required=False)
