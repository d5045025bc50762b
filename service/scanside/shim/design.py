"""Designs the shims of one request."""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scanside.errors import InputError
from scanside.ptx import inputs
from scanside.runtime.blas import one_blas_thread
from scanside.runtime.run import Run
from scanside.shim import messages
from scanside.shim.options import ShimOptions
from scanside.shim.region.metrics import null_mask
from scanside.shim.region.regions import Regions, Response
from scanside.shim.request import Parts, set_up
from scanside.shim.result import ShimDesign
from scanside.shim.tradeoff import trace_tradeoff


@one_blas_thread  # Once, for all the stages.
def design(
    b1: ArrayLike, options: ShimOptions, run: Run, *, weights: ArrayLike | None = None, **parts: Any
) -> ShimDesign:
    """Designs shims for complex `(x, y, z, channels)` maps. Given `weights`, it measures those instead.

    The other keywords are the fields of `Parts`. Raises `InputError`.
    """
    began = time.perf_counter()
    with run.stage("prepare"):
        setup = set_up(b1, Parts(**parts), options, run, designing=weights is None)
    plan, warnings = setup.plan, setup.warnings
    regions, limits, options = plan.regions, plan.limits, plan.options
    if weights is None:
        with run.stage("solve"):
            responses = plan.solve().shims
        warnings += messages.small_region_warnings(regions, options)
    else:
        responses = _supplied(weights, regions, options)

    tradeoff = None
    if options.tradeoff != "none":
        with run.stage("tradeoff"):
            tradeoff = trace_tradeoff(plan, responses)
    with run.stage("measure"):
        driver = plan.driver()
        shims, overall, played = driver.shims(responses)
        findings = setup.findings(played)
        findings["warnings"] += messages.shim_warnings(shims)
        if weights is not None:
            findings["warnings"] += messages.supplied_warnings(responses, shims)
    return ShimDesign(
        shims=shims,
        overall=overall,
        overall_baseline=driver.overall_baseline,
        target=plan.target,
        tradeoff=tradeoff,
        method=options.method if weights is None else "supplied",
        options=options,
        maps=setup.subject.maps,
        bounds=limits,
        timing_ms={**run.timing_ms, "total": 1e3 * (time.perf_counter() - began)},
        **findings,
    )


def _supplied(given: ArrayLike, regions: Regions, options: ShimOptions) -> Response:
    for option in ("tradeoff", "phase_only", "channels_off"):
        if getattr(options, option) != ShimOptions.model_fields[option].default:
            raise InputError(
                f"{option}: shapes a design, and weights are only measured. Leave out one of the two."
            )
    rows = inputs.check_weights("weights", given, regions.maps.channels)
    if len(rows) not in (1, len(regions)):
        raise InputError(
            f"weights: has {len(rows)} rows, but mode {options.mode} has a shim count of {len(regions)}. "
            "Give one row, or one per shim."
        )
    responses = regions.respond(np.resize(rows, (len(regions), rows.shape[1])))
    if not (
        felt := responses.moments.mean > 1e-9 * regions.unit * np.abs(responses.weights).max(axis=1)
    ).all():
        raise InputError(f"weights: give no field in {regions.name(~felt)}. Check their channel order.")
    return responses


def working_bytes(shape: tuple[int, ...], vop_count: int) -> int:
    """Returns the most that a design takes beside its input, for maps, SAR matrices and starts."""
    voxels, channels = math.prod(shape[:-1]), shape[-1]
    slices = shape[2] if len(shape) == 4 else 1
    search = slices * channels * (12_288 + 160 * channels)
    return voxels * (24 * channels + 168) + vop_count * (48 * channels**2 + 256 * slices) + search + 2**24


def warm_up() -> None:
    """Loads the network and compiles every kernel, for maps of either precision."""
    x, y = np.ogrid[-1:1:12j, -1:1:12j]
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    b1 = np.exp((0.5 + 1j) * (x[..., None] * np.cos(angles) + y[..., None] * np.sin(angles)))
    # The second slice is so weak that its voxels count as nulls of the whole.
    b1 = np.stack([b1, b1 / 10], axis=2)
    for precision in (np.complex64, np.complex128):
        design(b1.astype(precision), ShimOptions(mode="slice"), Run()).field()
    null_mask(np.ones((3, 3, 1), bool))
