"""Spokes beside pypulseqpp's, each kind of pulse beside its static shim, and how they grow."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.harness import Comparison, compare, cost, own_process, ten_times
from benchmarks.subjects import head, head_affine
from scanside import design_pulse, design_shim
from tests.formats.scans import npz
from tests.measured import DATA, pulse_head
from tests.pulse.bloch import GAMMA, Samples, flip_deg, from_reply, positions_of

SPOKES = {"kind": "spokes", "flip_angle_deg": 8, "pulse_ms": 3, "max_power_ratio": 2, "max_slew_t_m_s": 200}
KT_POINTS = {"flip_angle_deg": 8, "pulse_ms": 1, "max_slew_t_m_s": 200}
# How many k-space positions pypulseqpp tries along each axis. Of 2, 3, 4, 5 and 8, the coarsest is the
# fastest and gives the lowest CoV on head-7t. It has no limit on energy, and is given none.
PEER_GRIDS = {"its default grid": 8, "its fastest grid": 2}


def mean_cov(pulses, b1, mask, affine):
    """Of the flip angle over the slices, by the tests' Bloch simulation. `b1` is in µT/V."""
    regions = (mask & (np.arange(mask.shape[2]) == z) for z in np.flatnonzero(mask.any(axis=(0, 1))))
    flips = [
        flip_deg(samples, 1e-6 * b1[region], positions_of(region, affine))
        for samples, region in zip(pulses, regions, strict=True)
    ]
    return float(np.mean([flip.std() / flip.mean() for flip in flips]))


def peer_spokes(b1, mask, affine, grid):
    """pypulseqpp's cost, and its pulses as `Samples`. Its maps are scaled and laid out before the timing."""
    from pypulseqpp import split_ptx_pulse

    voxel_mm, slices = np.linalg.norm(affine[:3, :3], axis=0), np.flatnonzero(mask.any(axis=(0, 1)))
    fov_m, mean_ut_v = 1e-3 * voxel_mm[:2] * mask.shape[:2], np.abs(b1[mask]).mean()
    relative = np.ascontiguousarray((b1 / mean_ut_v).transpose(2, 3, 0, 1), complex).transpose(2, 3, 0, 1)
    solve = partial(
        peers.spokes_by_slice, relative, mask, fov_m, voxel_mm[2], slices, resolution=fov_m.min() / grid
    )

    def sampled(z, rf, gradients, _):
        hz = split_ptx_pulse(rf).T
        times_s, hz_per_m = (np.arange(len(hz)) + 0.5) * peers.RASTER_S, np.zeros((len(hz), 3))
        for each in gradients:
            hz_per_m[:, "xyz".index(each.channel)] = np.interp(times_s, each.tt, each.waveform)
        # Its axes are the array's. Its spins turn the other way about a gradient, hence the sign.
        mt_m = -2e3 * np.pi / GAMMA * hz_per_m @ (affine[:3, :3] / voxel_mm).T
        centre_mm = affine[:3] @ [*(np.array(mask.shape[:2]) - 1) / 2, z, 1]
        return Samples(2e6 * np.pi / GAMMA * hz / mean_ut_v, mt_m, peers.RASTER_S, centre_mm)

    return cost(solve, repeats=3), [sampled(z, *events) for z, events in zip(slices, solve(), strict=True)]


def measured_rows():
    """Pulses and shims get the same file, in memory."""
    arrays, baseline = pulse_head("head-7t")
    maps = arrays["b1"], arrays["mask"], arrays["affine"]
    given = {"b1": npz(**arrays), "baseline": baseline, "b1_unit": "uT/V"}
    spokes, what = partial(design_pulse, **given, **SPOKES), "head-7t, two spokes on 32 slices"
    our_cost, cov = cost(spokes, repeats=9), mean_cov(from_reply(spokes()), *maps)
    for name, grid in PEER_GRIDS.items():
        with own_process() as fresh:
            peer_cost, pulses = fresh.submit(peer_spokes, *maps, grid).result()
        peer = f"pypulseqpp `make_spokes_pulse`, {name}"
        yield Comparison.of(what, our_cost, peer, peer_cost, speedup_at_least=3)
        yield Comparison(f"{what}: mean CoV", cov, peer, mean_cov(pulses, *maps), cost_at_most=1, unit="")

    shim = partial(design_shim, **given)
    yield compare(what, spokes, "the slice shims", partial(shim, mode="slice"), 9, cost_at_most=12)
    kt_points = partial(design_pulse, **given, **KT_POINTS)
    yield compare("head-7t, five kT-points", kt_points, "the volume shim", shim, 9, cost_at_most=25)


def simulated_head(size):
    subject = head(size)
    file = npz(b1=subject.values, mask=subject.regions, affine=head_affine(subject.regions.shape))
    return partial(design_pulse, file, b1_unit="nT/V")


def run():
    if DATA.is_dir():
        yield from measured_rows()
    small, large = simulated_head("whole"), simulated_head("tenfold")
    for name, options in (("five kT-points", KT_POINTS), ("two spokes", SPOKES)):
        what = f"Simulated head, 304×304×32, {name}"
        yield from ten_times(what, partial(large, **options), partial(small, **options))
