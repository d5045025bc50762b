"""Checks a request's arrays against each other, and makes the plan that is solved."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError
from scanside.ptx import inputs
from scanside.ptx.baseline import estimate_baseline
from scanside.ptx.limits import Limits, Played, check_limits, default_sar_ratio, needs_vops
from scanside.ptx.loads import Loads
from scanside.ptx.maps import Maps
from scanside.ptx.masks import body_mask, check_box
from scanside.ptx.orientation import Orientation
from scanside.ptx.result import Baseline, to_polar
from scanside.ptx.scanner import ScannerLimits
from scanside.runtime.run import Run
from scanside.shim import messages
from scanside.shim.channels import dead_channels, weak_channels
from scanside.shim.options import ShimOptions
from scanside.shim.plan import Plan
from scanside.shim.preparation import prepare_regions
from scanside.shim.region.blocks import Blocks
from scanside.shim.region.groups import Group, group_slices, name_slices
from scanside.shim.region.regions import Regions
from scanside.shim.region.subject import Subject
from scanside.volume import Affine


@dataclass(frozen=True)
class Parts:
    """What a request has beside its maps and options. The arrays are as docs/shim.md describes them."""

    mask: ArrayLike | None = None
    vops: ArrayLike | None = None
    baseline: ArrayLike | None = None
    global_q: ArrayLike | None = None
    voxel_weights: ArrayLike | None = None
    target_map: ArrayLike | None = None
    scanner: ScannerLimits = field(default_factory=ScannerLimits)
    voxel_mm: tuple[float, float, float] | None = None
    affine: Affine | None = None
    """From a voxel's index to RAS mm."""
    drive_unit: str = ""


class Setup(NamedTuple):
    """A plan, with what its reply has to say of the inputs."""

    plan: Plan
    subject: Subject
    baseline: Baseline
    signal: NDArray[np.bool_]
    """The `(x, y, z)` voxels in which the maps hold a field."""
    voxels_without_signal: int
    warnings: list[str]
    model: str | None
    device: str

    def findings(self, played: Played) -> dict[str, Any]:
        """Returns the fields of `PtxDesign` but its timings, for pulses that put these loads on the coil."""
        regions, limits = self.plan.regions, self.plan.limits
        dead = dead_channels(regions, self.plan.options)
        weak = weak_channels(regions, self.signal)
        shortest_tr_ms = limits.shortest_tr_ms(played)
        return {
            "limits": limits.usage(played),
            "channel_power_w": limits.channel_power_w(played),
            "shortest_tr_ms": shortest_tr_ms,
            "baseline": self.baseline,
            "voxels": sum(self.subject.counts),
            "voxels_without_signal": self.voxels_without_signal,
            "dead_channels": dead,
            "weak_channels": weak,
            "local_sar_assessed": limits.loads.assesses_local_sar,
            "warnings": [
                *self.warnings,
                *messages.channel_warnings(regions, dead, weak),
                *messages.sar_warnings(limits, shortest_tr_ms),
            ],
            "device": self.device,
            "model": self.model,
            "mask": self.subject.mask,
        }


def set_up(b1: ArrayLike, parts: Parts, options: ShimOptions, run: Run, *, designing: bool = True) -> Setup:
    """Returns the plan for complex `(x, y, z, channels)` maps. Raises `InputError`."""
    scanner = parts.scanner
    warnings: list[str] = []
    if options.max_sar_ratio is None:
        options = options.model_copy(update={"max_sar_ratio": default_sar_ratio(options, scanner)})
    maps = Maps(inputs.check_maps(b1))
    used = inputs.channels_in_use(options, maps.channels)
    groups = group_slices(options, maps.b1.shape[2])
    loads = _loads(options, maps.channels, parts.vops, parts.global_q, scanner)
    signal = maps.has_signal(run)
    kept, without_signal = _voxels_to_shim(maps, signal, parts.mask, options.box_mm, parts.affine, run)
    subject = _subject(maps, kept, parts.voxel_weights, parts.target_map)
    if parts.baseline is None:
        reference = estimate_baseline(*map(subject.orientation.whole, (maps.b1, signal)))
        warnings.append(
            "The baseline was estimated from the maps, and limits and gains are measured against it. "
            "Send the scanner's default weights as baseline to measure against those."
        )
    else:
        reference = _only("baseline", inputs.check_weights("baseline", parts.baseline, maps.channels))
    magnitude, phase_deg, norm = to_polar(reference)
    unit_drive = options.target is None and abs(norm - 1) < 0.01
    if unit_drive and options.tr_ms is not None:
        raise InputError(
            "tr_ms: needs the drive in volts, and the baseline has a norm of 1. "
            "Give flip_angle_deg or target, or the baseline in volts."
        )
    groups, left_out = _occupied(groups, subject)
    check_limits(options, loads, len(groups))
    if left_out:
        warnings.append(f"No group holds {name_slices(left_out)}, so that part of the mask has no shim.")
    regions, starts, model, device = prepare_regions(
        subject, groups, reference, used, options, run, parts.voxel_mm, designing=designing
    )
    if regions.lack_phase():
        raise InputError(
            "b1: its channels have the same phase throughout, as magnitudes do. Send each one's phase."
        )
    baseline_mean = _baseline_mean(subject, regions, left_out, run)
    target = options.target or baseline_mean
    inputs.check_scale("target", drive := target / baseline_mean)
    limits = Limits(options, loads, drive * reference, scanner, parts.drive_unit)
    warnings += messages.limit_warnings(limits, unit_drive=bool(unit_drive))
    baseline = Baseline(magnitude, phase_deg, drive * float(norm), estimated=parts.baseline is None)
    plan = Plan(regions, starts, options, limits, target, drive)
    return Setup(plan, subject, baseline, signal, without_signal, warnings, model, device)


def _loads(
    options: ShimOptions,
    channels: int,
    vops: ArrayLike | None,
    global_q: ArrayLike | None,
    scanner: ScannerLimits,
) -> Loads:
    for option, needs_sar in (("objective", "sar-efficiency"), ("tradeoff", "sar")):
        if vops is None and getattr(options, option) == needs_sar:
            raise needs_vops(option)
    local = None if vops is None else inputs.check_matrices("vops", vops, channels)
    whole = (
        None
        if global_q is None
        else _only("global_q", inputs.check_matrices("global_q", global_q, channels))[None]
    )
    others = [inputs.check_matrices("vops", other.matrices, channels) for other in scanner.others]
    return Loads(channels, local, whole, others, scanner.either_reading)


def _only(name: str, stack: NDArray[np.complex128]) -> NDArray[np.complex128]:
    if len(stack) > 1:
        raise InputError(f"{name}: holds {len(stack)}, where a request has one. Give one.")
    return np.ascontiguousarray(stack[0])


def _voxels_to_shim(
    maps: Maps,
    signal: NDArray[np.bool_],
    mask: ArrayLike | None,
    box_mm: Sequence[float] | None,
    affine: Affine | None,
    run: Run,
) -> tuple[NDArray[np.bool_], int]:
    """The mask or else the body, within any box; and how many of its voxels are left out for no signal."""
    if not signal.any():
        raise InputError("b1: is 0 or NaN in every voxel. Check that the maps were exported right.")
    asked = body_mask(maps, signal, run) if mask is None else inputs.check_mask(mask, signal.shape)
    if not (kept := asked & signal).any():
        if mask is None:
            raise InputError(
                "mask: none was sent, and no body can be told from noise in the maps. Send a mask."
            )
        raise InputError("mask: holds no voxel where the maps have signal. Check that it is on their grid.")
    if box_mm is not None:
        box = check_box(box_mm, affine, kept)
        asked, kept = asked & box, kept & box
    return kept, int(np.count_nonzero(asked) - np.count_nonzero(kept))


def _subject(
    maps: Maps, kept: NDArray[np.bool_], voxel_weights: ArrayLike | None, target_map: ArrayLike | None
) -> Subject:
    weight = pattern = None
    if voxel_weights is not None:
        weight = inputs.check_profile("voxel_weights", voxel_weights, kept)
        kept &= weight > 0
    if target_map is not None:
        pattern = inputs.check_profile("target_map", target_map, kept)
    return Subject(maps, Orientation.of(maps.b1), kept, weight, pattern)


def _occupied(groups: list[Group], subject: Subject) -> tuple[list[Group], list[int]]:
    """The groups that have voxels, and the slices with voxels that are in none."""
    occupied = {index for index, count in enumerate(subject.counts) if count}
    kept = [group for group in groups if occupied & {*group.slices}]
    if not kept:
        raise InputError(
            f"slice_groups: no group has a voxel of the mask, which lies in {name_slices(sorted(occupied))}. "
            "Count slices from 0, along z."
        )
    return kept, sorted(occupied - {index for group in kept for index in group.slices})


def _baseline_mean(subject: Subject, regions: Regions, left_out: list[int], run: Run) -> float:
    """Over the whole mask, with or without a shim."""
    means, weights = regions.baseline.moments.mean, regions.voxels.summed_given_weight
    if left_out:
        rest = subject.voxels([left_out])
        there = Blocks(subject.maps, rest, run).field(regions.baseline.weights[:1], regions.every[:1])
        means, weights = np.append(means, rest.means(there)), np.append(weights, rest.summed_given_weight)
    return float(means @ weights / weights.sum())
