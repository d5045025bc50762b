"""Made-up requests, and an audit of a reply that shares no code with the solver."""

import json

import numpy as np
from scipy.ndimage import binary_opening

from scanside.runtime.run import Run
from scanside.shim.design import design
from scanside.shim.options import ShimOptions
from scanside.shim.rounding import round_shims

PARTS = ("mask", "vops", "baseline", "global_q", "voxel_weights", "target_map", "weights")
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)[..., None]


def shim(b1, run=None, **given):
    parts = {name: given.pop(name) for name in PARTS if name in given}
    return design(b1, ShimOptions.parse(given), run or Run(), **parts)


def ring_maps(seed=0, channels=8, size=20, slices=3):
    """`(b1, mask)` of a ring of sources round a lossy disc, each with its own gain and phase."""
    random = np.random.default_rng(seed)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in (size, size, slices)), indexing="ij")
    angles = 2 * np.pi * (np.arange(channels) + random.uniform(-0.2, 0.2, channels)) / channels
    heights = random.uniform(-0.5, 0.5, channels)
    dx, dy = x[..., None] - 1.3 * np.cos(angles), y[..., None] - 1.3 * np.sin(angles)
    distance = np.sqrt(dx**2 + dy**2 + (0.4 * z[..., None] - heights) ** 2)
    gains = random.uniform(0.7, 1.3, channels) * np.exp(2j * np.pi * random.random(channels))
    b1 = gains * np.exp(1j * (np.arctan2(dy, dx) - random.uniform(2, 4) * distance)) / distance
    return b1, x**2 + (1.1 * y) ** 2 < 0.9 - 0.2 * z**2


def random_vops(seed, count, channels, negative=0.0):
    """Of rank 2, less `negative` times another such matrix."""
    rows = np.random.default_rng(seed).normal(size=(2, count, 2, 2 * channels)).view(complex)
    positive, other = np.einsum("snri,snrj->snij", rows.conj(), rows)
    return positive - negative * other


def complex_weights(magnitude, phase_deg, scale=1.0):
    return scale * np.asarray(magnitude) * np.exp(1j * np.radians(phase_deg))


def peak(matrices, weights):
    return np.einsum(
        "i,nij,j->n", weights.conj(), np.reshape(matrices, (-1, len(weights), len(weights))), weights
    ).real.max()


def count_nulls(field, mask):
    return int(binary_opening(mask & (field < 0.6 * field[mask].mean()), CROSS).sum())


def usage(weights, baseline, options, vops=None, global_q=None, absolute=True):
    """Each limited quantity over its limit."""
    power = np.sum(np.abs(weights) ** 2)
    used = {"max_power_ratio": power / np.sum(np.abs(baseline) ** 2)}
    if vops is not None:
        used["max_sar_ratio"] = peak(vops, weights) / peak(vops, baseline)
    if absolute:
        used |= {"max_power": power, "max_amplitude": np.abs(weights)}
        used |= {
            name: peak(q, weights)
            for name, q in (("max_local_sar", vops), ("max_global_sar", global_q))
            if q is not None
        }
    limits = {name: getattr(options, name) for name in used}
    return {name: np.max(used[name] / np.array(limit)) for name, limit in limits.items() if limit is not None}


def audit(result, b1, mask, vops=None, global_q=None):
    """Recomputes every limit and metric from the reply's JSON text."""
    reply = json.loads(json.dumps(result.reply(), allow_nan=False))
    b1 = np.nan_to_num(b1.astype(complex), posinf=0, neginf=0).reshape(*result.mask.shape, -1)
    mask = mask.reshape(result.mask.shape) & b1.any(axis=3)
    baseline = complex_weights(*(reply["baseline"][key] for key in ("magnitude", "phase_deg", "scale")))
    reference, target = np.abs(b1 @ baseline), reply["target"]
    np.testing.assert_allclose(reference[mask].mean(), target, rtol=1e-9)
    driven, covered = np.zeros(mask.shape), np.zeros_like(mask)
    for entry in reply["shims"]:
        region = mask & np.isin(np.arange(mask.shape[2]), entry["slices"])
        weights = complex_weights(entry["magnitude"], entry["phase_deg"], entry["scale"])
        field = np.abs(b1 @ weights)
        driven[region], covered = field[region], covered | region
        mean = field[region].mean()
        as_driven = usage(weights, baseline, result.options, vops, global_q)
        assert max(as_driven.values()) <= 1, as_driven
        if reply["method"] != "supplied":
            designed = usage(
                weights * reference[region].mean() / mean, baseline, result.options, vops, absolute=False
            )
            assert max(designed.values()) <= 1 + 1e-11, designed
        np.testing.assert_allclose(np.linalg.norm(entry["magnitude"]), 1, rtol=1e-12)
        np.testing.assert_allclose(entry["reached"], mean / target, atol=1e-7)
        if entry["reached"] < 1:
            assert max(as_driven.values()) > 1 - 1e-6, "lowered further than any limit asks"
        for metrics, image, drive in (
            (entry["metrics"], field, weights),
            (entry["baseline"], reference, baseline),
        ):
            _check_field(metrics, image, region, target)
            powers, baseline_powers = np.abs(drive) ** 2, np.abs(baseline) ** 2
            np.testing.assert_allclose(metrics["power_ratio"], powers.sum() / baseline_powers.sum())
            np.testing.assert_allclose(metrics["peak_channel_ratio"], powers.max() / baseline_powers.max())
            if vops is None:
                assert metrics["sar_ratio"] is None
            else:
                expected = max(peak(vops, drive), 0) / peak(vops, baseline)
                np.testing.assert_allclose(metrics["sar_ratio"], expected, rtol=1e-7, atol=1e-9)
    _check_field(reply["overall"], driven, covered, target)
    powers = [entry["metrics"]["power_ratio"] for entry in reply["shims"]]
    np.testing.assert_allclose(reply["overall"]["power_ratio"], np.mean(powers))

    rounded = rounded_for_text(result)
    for magnitude, phase_deg in zip(rounded.magnitude, rounded.phase, strict=True):
        typed = ([float(f"{value:.3f}") for value in row] for row in (magnitude, phase_deg))
        weights = complex_weights(*typed, float(f"{rounded.scale:.6g}"))
        assert max(usage(weights, baseline, result.options, vops, global_q).values()) <= 1


def rounded_for_text(result):
    return round_shims(result.shims, result.bounds, max(entry.scale for entry in result.shims), 3)


def _check_field(metrics, field, region, target):
    values = field[region]
    np.testing.assert_allclose(metrics["cov"], values.std() / values.mean(), atol=1e-9)
    np.testing.assert_allclose(metrics["rmse"], np.sqrt(np.mean((values - target) ** 2)), atol=1e-7 * target)
    assert metrics["null_voxels"] == count_nulls(field, region)


def mean_cov(result):
    return np.mean([entry.metrics.cov for entry in result.shims])


def error_of_the_baseline(result, entry, vops=None):
    """Its RMS error in a shim's region, driven towards the target as far as the ratios allow."""
    room = (
        min(result.options.max_power_ratio, np.inf if vops is None else result.options.max_sar_ratio) ** 0.5
    )
    mean = min(result.target, room * entry.baseline.mean_field)
    return np.hypot(mean * entry.baseline.cov, result.target - mean)
