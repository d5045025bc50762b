"""Designs the shims of one request."""

import math
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError
from scanside.ptx import inputs
from scanside.ptx.baseline import estimate_baseline
from scanside.ptx.limits import Limits, Loads, check_needs
from scanside.ptx.maps import Maps
from scanside.ptx.masks import body_mask
from scanside.runtime.run import Run
from scanside.shim.messages import (
    channel_warnings,
    drive_warnings,
    judge_channels,
    shim_warnings,
    supplied_warnings,
)
from scanside.shim.options import ShimOptions
from scanside.shim.plan import Plan
from scanside.shim.preparation import set_out
from scanside.shim.region.blocks import Blocks
from scanside.shim.region.regions import Region, Response, Subject, group_slices, name_slices
from scanside.shim.result import Baseline, ShimDesign, to_polar
from scanside.shim.tradeoff import trace_tradeoff


def design(
    b1: ArrayLike,
    options: ShimOptions,
    run: Run,
    *,
    mask: ArrayLike | None = None,
    vops: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    global_q: ArrayLike | None = None,
    voxel_weights: ArrayLike | None = None,
    target_map: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    voxel_mm: tuple[float, float, float] | None = None,
) -> ShimDesign:
    """Shims for complex `(x, y, z, channels)` maps. Given `weights`, it drives and measures those instead."""
    began = time.perf_counter()
    warnings: list[str] = []
    with run.stage("prepare"):
        maps = Maps(inputs.check_maps(b1))
        used = inputs.channels_in_use(options, maps.channels)
        groups = group_slices(options, maps.b1.shape[2])
        loads = _loads(options, maps.channels, vops, global_q)
        signal = maps.has_signal(run)
        subject, without_signal = _subject(maps, signal, mask, voxel_weights, target_map, run)
        if baseline is None:
            reference = estimate_baseline(maps.b1, signal)
            warnings.append(
                "The baseline was estimated from the maps, and limits and gains are measured against it. "
                "Send the scanner's default weights as baseline to measure against those."
            )
        else:
            reference = _only("baseline", inputs.check_weights("baseline", baseline, maps.channels))
        warnings += drive_warnings(options, reference)
        groups, left_out = _occupied(groups, subject)
        if left_out:
            warnings.append(f"No group holds {name_slices(left_out)}, so that part of the mask has no shim.")
        regions, starts, model, device = set_out(
            subject, groups, reference, used, options, run, voxel_mm, designing=weights is None
        )
        if all(region.lacks_phase() for region in regions):
            raise InputError(
                "b1: its channels have the same phase throughout, as magnitudes do. Send each one's phase."
            )
        baseline_mean = _baseline_mean(subject, regions, left_out, run)
        target = options.target or baseline_mean
        inputs.check_scale("target", drive := target / baseline_mean)
        limits = Limits.of(options, loads, drive * reference)

    plan = Plan(regions, starts, options, limits, target, drive, run)
    if weights is None:
        with run.stage("solve"):
            responses = plan.solve()
        if small := [index for region in regions if region.too_small for index in region.slices]:
            warnings.append(
                f"There are fewer voxels than channels in {name_slices(sorted(small))}, "
                "so the shim there is the baseline, or the nearest weights that the limits allow."
            )
    else:
        responses = _supplied(weights, regions, options)

    tradeoff = None
    if options.tradeoff != "none":
        with run.stage("tradeoff"):
            tradeoff = trace_tradeoff(plan, responses)
    with run.stage("measure"):
        driver = plan.driver()
        shims, overall = driver.shims(responses)
        overall_baseline = driver.overall_baseline()
        dead, weak = judge_channels(regions, used)
        warnings += [*channel_warnings(regions, dead, weak), *shim_warnings(shims, loads)]
        if weights is not None:
            warnings += supplied_warnings(responses, shims)
    magnitude, phase_deg, norm = to_polar(reference)
    return ShimDesign(
        shims=shims,
        overall=overall,
        overall_baseline=overall_baseline,
        target=target,
        baseline=Baseline(magnitude, phase_deg, drive * float(norm), estimated=baseline is None),
        tradeoff=tradeoff,
        voxels=subject.voxel_count,
        voxels_without_signal=without_signal,
        dead_channels=dead,
        weak_channels=weak,
        local_sar_assessed=loads.assesses_local_sar,
        warnings=warnings,
        method=options.method if weights is None else "supplied",
        device=device,
        model=model,
        timing_ms={**run.timing_ms, "total": 1e3 * (time.perf_counter() - began)},
        options=options,
        mask=subject.planes.transpose(1, 2, 0),
        maps=maps,
        limits=limits,
    )


def _loads(options: ShimOptions, channels: int, vops: ArrayLike | None, global_q: ArrayLike | None) -> Loads:
    local = None if vops is None else inputs.check_matrices("vops", vops, channels)
    whole = (
        None
        if global_q is None
        else _only("global_q", inputs.check_matrices("global_q", global_q, channels))[None]
    )
    loads = Loads(channels, local, whole)
    check_needs(options, loads)
    return loads


def _only(name: str, stack: NDArray[np.complex128]) -> NDArray[np.complex128]:
    if len(stack) > 1:
        raise InputError(f"{name}: holds {len(stack)}, where a request has one. Give one.")
    return np.ascontiguousarray(stack[0])


def _subject(
    maps: Maps,
    signal: NDArray[np.bool_],
    mask: ArrayLike | None,
    voxel_weights: ArrayLike | None,
    target_map: ArrayLike | None,
    run: Run,
) -> tuple[Subject, int]:
    """The voxels to shim, and how many were left out for having no signal."""
    if not signal.any():
        raise InputError("b1: is 0 or NaN in every voxel. Check that the maps were exported right.")
    asked = body_mask(maps, signal, run) if mask is None else inputs.check_mask(mask, signal.shape)
    kept = asked & signal
    without_signal = int(np.count_nonzero(asked) - np.count_nonzero(kept))
    if not kept.any():
        if mask is None:
            raise InputError(
                "mask: none was sent, and no body can be told from noise in the maps. Send a mask."
            )
        raise InputError("mask: holds no voxel where the maps have signal. Check that it is on their grid.")
    weight = pattern = None
    if voxel_weights is not None:
        weight = inputs.check_profile("voxel_weights", voxel_weights, kept)
        kept &= weight > 0
    if target_map is not None:
        pattern = inputs.check_profile("target_map", target_map, kept)
    return Subject(maps, kept, weight, pattern), without_signal


def _occupied(groups: list[list[int]], subject: Subject) -> tuple[list[list[int]], list[int]]:
    """The groups that have voxels, and the slices with voxels that are in none."""
    occupied = set(np.flatnonzero(subject.planes.any(axis=(1, 2))).tolist())
    kept = [group for group in groups if occupied.intersection(group)]
    if not kept:
        raise InputError(
            f"slice_groups: no group has a voxel of the mask, which lies in {name_slices(sorted(occupied))}. "
            "Count slices from 0, along z."
        )
    return kept, sorted(occupied.difference(*kept))


def _baseline_mean(subject: Subject, regions: Sequence[Region], left_out: list[int], run: Run) -> float:
    """Over the whole mask, with or without a shim."""
    means = [region.baseline.spread.mean for region in regions]
    weights = [region.summed_weight for region in regions]
    if left_out:
        rest = subject.voxels(left_out)[0]
        field = Blocks(subject.maps, rest, run).field(regions[0].baseline.weights)
        means.append(np.average(field, weights=rest.weight))
        weights.append(rest.summed_given_weight)
    return float(np.average(means, weights=weights))


def _supplied(given: ArrayLike, regions: Sequence[Region], options: ShimOptions) -> list[Response]:
    for option in ("tradeoff", "phase_only", "channels_off"):
        if getattr(options, option) != ShimOptions.model_fields[option].default:
            raise InputError(
                f"{option}: shapes a design, and weights are only measured. Leave out one of the two."
            )
    rows = inputs.check_weights("weights", given, regions[0].maps.channels)
    if len(rows) not in (1, len(regions)):
        raise InputError(
            f"weights: has {len(rows)} rows, but mode {options.mode} has a shim count of {len(regions)}. "
            "Give one row, or one per shim."
        )
    responses = [region.respond(rows[index % len(rows)].copy()) for index, region in enumerate(regions)]
    for region, response in zip(regions, responses, strict=True):
        if not response.spread.mean > 1e-9 * region.unit * np.abs(response.weights).max():
            raise InputError(f"weights: give no field in {region.name}. Check their channel order.")
    return responses


def working_bytes(shape: tuple[int, ...], vop_count: int) -> int:
    """The most that a design takes beside its input: a copy of the maps, the solver's, and the VOPs'."""
    voxels, channels = math.prod(shape[:-1]), shape[-1]
    slices = shape[2] if len(shape) == 4 else 1
    return voxels * (24 * channels + 160) + vop_count * (32 * channels**2 + 32 * slices) + 2**24


def warm_up() -> None:
    """Loads the network and compiles every kernel, for maps of either precision."""
    x, y = np.ogrid[-1:1:12j, -1:1:12j]
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    b1 = np.exp((0.5 + 1j) * (x[..., None] * np.cos(angles) + y[..., None] * np.sin(angles)))
    for precision in (np.complex64, np.complex128):
        design(b1.astype(precision), ShimOptions(), Run()).field()
