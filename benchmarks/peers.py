"""What users would run instead: a SciPy loop, optimistix, SigPy and pypulseqpp, each timed at its best."""

import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Cost, peak_bytes, seconds
from benchmarks.subjects import HEAD_MM
from scanside import design_shim
from tests.shim.cases import complex_weights
from tests.t1rho.reference import scipy_fit

LOOP = "SciPy loop, one core, from a sample"
SIGPY = "SigPy `calc_shims` by slice, one start"
RASTER_S = 1e-5


def scipy_seconds(model, images, tsl_ms, budget_s=1.0):
    """Scaled from up to 600 voxels."""
    signals, tsl_ms = images.reshape(-1, len(tsl_ms)), np.asarray(tsl_ms, float)
    sample = np.random.default_rng(0).choice(signals, 600).astype(float)
    scipy_fit(model, tsl_ms, sample.max(axis=0))
    start, done = time.perf_counter(), 0
    while done < len(sample) and time.perf_counter() < start + budget_s:
        if sample[done].any():
            scipy_fit(model, tsl_ms, sample[done])
        done += 1
    return (time.perf_counter() - start) / done * len(signals)


def optimistix_cost(images, tsl_ms, voxels=16_384):
    """Unbounded, in float32, and compiled before the timing. The time is scaled; the memory is a batch's."""
    import jax
    import optimistix

    solver, times = optimistix.LevenbergMarquardt(1e-4, 1e-4), np.float32(tsl_ms)

    def residuals(x, signal):
        return x[0] * jax.numpy.exp(-times * jax.numpy.exp(-x[1])) - signal

    @jax.jit
    @jax.vmap
    def solve(signal):
        start = jax.numpy.array([1, np.log(40)])
        return optimistix.least_squares(residuals, solver, start, signal, max_steps=50, throw=False).value

    sample = images.reshape(-1, len(times))[:voxels]

    def call():
        return solve(sample).block_until_ready()

    return Cost(seconds(call, repeats=3)[0] * images.size / sample.size, peak_bytes(call))


def sigpy_cost(b1, mask, most_slices=None):
    """From the baseline, on maps that are masked and scaled to a mean field of 1 beforehand.

    Call it in a process of its own: after our larger cases, it took up to twice as long in ours.
    With `most_slices`, the time is scaled from so many, evenly spread.
    """
    from sigpy.mri.rf import calc_shims

    b1, mask = b1.reshape(*b1.shape[:2], -1, b1.shape[-1]), mask.reshape(*mask.shape[:2], -1)
    baseline = design_shim(b1, mask).baseline
    start = complex_weights(baseline.magnitude, baseline.phase_deg)
    slices, share = _spread_slices(mask, most_slices)
    planes = []
    for index in slices:
        inside = mask[:, :, index]
        maps = np.nan_to_num(b1[:, :, index]) * inside[..., None]
        planes.append((inside.astype(float), np.moveaxis(maps / np.abs(maps @ start)[inside].mean(), -1, 0)))

    def solve():
        for inside, maps in planes:
            calc_shims(inside, maps, start[:, None].copy(), dt=4e-6)

    # BLAS's threads slow it on some inputs, so it gets the better setting.
    with threadpool_limits(1):
        (one_thread,) = seconds(solve, repeats=2)
    return Cost(min(one_thread, *seconds(solve, repeats=2)) / share, peak_bytes(solve, 1))


def spokes_by_slice(b1, mask, fov_m, slice_mm, slices, **settings):
    """pypulseqpp's `(rf, gradients, rephasers)` of two spokes at 8°, for each of these slices."""
    import pypulseqpp  # Importing it changes PyPulseq's default rasters.

    system = pypulseqpp.Opts(
        max_grad=40,
        grad_unit="mT/m",
        max_slew=200,
        slew_unit="T/m/s",
        rf_raster_time=RASTER_S,
        grad_raster_time=RASTER_S,
    )
    return [
        pypulseqpp.make_spokes_pulse(
            np.radians(8),
            np.moveaxis(b1[:, :, z], -1, 0),
            fov_m,
            1e-3 * slice_mm,
            n_spokes=2,
            mask=mask[:, :, z],
            time_bw_product=2,
            system=system,
            **settings,
        )
        for z in slices
    ]


def spokes_cost(b1, mask, most_slices=None):
    """For a simulated head. Call it in a process of its own."""
    slices, share = _spread_slices(mask, most_slices)
    solve = partial(spokes_by_slice, b1, mask, 1e-3 * HEAD_MM[0], 5, slices)
    return Cost(*(each / share for each in seconds(solve, repeats=2)), peak_bytes(solve, 1))


def _spread_slices(mask, most):
    """So many of the mask's slices, evenly spread, and their share of all."""
    slices = np.flatnonzero(mask.any(axis=(0, 1)))
    groups = np.array_split(slices, min(most or len(slices), len(slices)))
    return [group[len(group) // 2] for group in groups], len(groups) / len(slices)
