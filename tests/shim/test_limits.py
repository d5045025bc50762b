import math
import re

import numpy as np
import pytest

from scanside.errors import InputError
from tests.shim.cases import (
    audit,
    complex_weights,
    error_of_the_baseline,
    peak,
    random_vops,
    ring_maps,
    rounded_for_text,
    shim,
    usage,
)

METHODS = ("hybrid", "cnn", "mls")


def random_request(seed):
    random = np.random.default_rng(seed)
    channels = int(random.choice([2, 3, 4, 8, 8, 12]))
    b1, mask = ring_maps(seed, channels, size=int(random.integers(8, 20)), slices=int(random.integers(1, 4)))
    b1 = b1 + random.choice([0, 0.03, 0.3]) * random.normal(size=(*mask.shape, 2 * channels)).view(complex)
    b1 = (b1 * 10 ** random.uniform(-7, 7)).astype([np.complex64, np.complex128][seed % 2])
    given = {
        "mode": random.choice(["volume", "slice"]),
        "method": METHODS[seed % 3],
        "objective": random.choice(["uniform", "uniform", "cov", "efficiency", "worst-voxel"]),
        "max_power_ratio": random.choice([0.7, 1, 1.2, 2, math.inf]),
        "phase_only": random.random() < 0.2,
    }
    even = np.full(channels, channels**-0.5)
    if random.random() < 0.6:
        vops = random_vops(seed, random.choice([1, 5, 100]), channels, negative=random.choice([0, 0.1]))
        given |= {"vops": vops * 10 ** random.uniform(-6, 6), "max_sar_ratio": random.choice([0.7, 1, 1, 2])}
        if random.random() < 0.25:
            given["objective"] = "sar-efficiency"
        if random.random() < 0.25:
            given["max_local_sar"] = abs(peak(given["vops"], even)) * random.uniform(0.5, 1.5)
    if random.random() < 0.25:
        given["max_amplitude"] = even * random.uniform(0.9, 1.6, channels)
    if random.random() < 0.2:
        given["max_power"] = random.uniform(0.6, 2)
    if random.random() < 0.2:
        given["global_q"] = random_vops(seed + 1, 6, channels).sum(axis=0)
        given["max_global_sar"] = peak(given["global_q"], even) * random.uniform(0.5, 1.5)
    return b1, mask, given


def remedy(error):
    """The options that an error about limits offers."""
    if most := re.search(r"^target: .* can be is (\S+)\. ", str(error)):
        return {"target": float(most[1])}
    return {name: float(value) for name, value in re.findall(r"(max_\w+) to ([\d.e+-]*\d)", str(error))}


@pytest.mark.parametrize("seed", range(90))
def test_no_shim_breaks_a_limit_or_is_worse_than_a_feasible_baseline(seed):
    b1, mask, given = random_request(seed)
    offered = {}
    while True:
        try:
            result = shim(b1, mask=mask, **given | offered)
            break
        except InputError as error:
            assert remedy(error) and not remedy(error).keys() & offered.keys(), error
            offered |= remedy(error)
    vops, global_q = given.get("vops"), given.get("global_q")
    audit(result, b1, mask, vops, global_q)

    baseline, options = result.baseline.weights, result.options
    for entry in result.shims:
        relative = usage(baseline, baseline, options, vops, absolute=False)
        at_target = usage(
            baseline * result.target / entry.baseline.mean_field, baseline, options, vops, global_q
        )
        if max((at_target | relative).values()) <= 1:
            measure = {
                "efficiency": lambda metrics: metrics.power / metrics.mean_field**2,
                "sar-efficiency": lambda metrics: metrics.local_sar / metrics.mean_field**2,
                "worst-voxel": lambda metrics: metrics.power / metrics.min_field**2,
            }.get(options.objective)
            if measure:
                assert measure(entry.metrics) <= measure(entry.baseline) * (1 + 1e-9)
            else:
                assert entry.metrics.rmse <= error_of_the_baseline(result, entry, vops) * (1 + 1e-6)


@pytest.mark.parametrize("channels", [2, 16, 32, 64])
def test_any_channel_count_gains_within_its_limits(channels):
    b1, mask = ring_maps(1, channels, size=24, slices=1)
    vops = random_vops(1, 10, channels)
    result = shim(b1, mask=mask, vops=vops, max_sar_ratio=2)
    audit(result, b1, mask, vops)
    assert result.overall.cov < (0.999 if channels == 2 else 0.6) * result.overall_baseline.cov


def test_ten_thousand_vops_all_hold():
    b1, mask = ring_maps()
    vops = random_vops(0, 10_000, 8)
    result = shim(b1, mask=mask, vops=vops)
    audit(result, b1, mask, vops)
    assert result.overall.sar_ratio > 0.999
    assert result.overall.cov < 0.95 * result.overall_baseline.cov


@pytest.mark.parametrize("method", METHODS)
def test_a_weak_slice_is_driven_only_as_far_as_the_limits_allow(method):
    b1, mask = ring_maps()
    b1[:, :, 0] *= 0.3
    vops = random_vops(0, 20, 8)
    result = shim(b1, mask=mask, vops=vops, mode="slice", method=method)
    audit(result, b1, mask, vops)
    assert result.shims[0].reached < 0.7
    assert result.shims[1].reached == 1
    assert any("slice 0 under the target" in warning for warning in result.warnings)


@pytest.mark.parametrize("method", METHODS)
def test_a_baseline_outside_the_limits_is_not_handed_back(method):
    b1, mask = ring_maps()
    wasteful = shim(b1, mask=mask).baseline.weights * np.exp(1j * np.array([0, 1, 0, -1, 0, 1, 0, -1]))
    result = shim(b1, mask=mask, baseline=wasteful, max_power_ratio=0.8, method=method)
    audit(result, b1, mask)
    assert result.overall.power_ratio <= 0.8
    assert result.shims[0].reached == 1


def test_an_impossible_power_ratio_names_the_least_that_is_possible():
    b1, mask = ring_maps()
    least = shim(b1, mask=mask, objective="efficiency").overall.power_ratio
    with pytest.raises(InputError, match=r"^max_power_ratio: no shim of slices 0 to 2") as caught:
        shim(b1, mask=mask, max_power_ratio=0.1)
    assert least < remedy(caught.value)["max_power_ratio"] < 1.01 * least


def test_limits_that_contradict_each_other_are_both_named():
    b1, mask = ring_maps()
    vops = random_vops(3, 6, 8)  # With fewer, some weights give no SAR, and the least is rounding error.
    lifted = {"mask": mask, "vops": vops, "max_power_ratio": "inf", "max_sar_ratio": "inf"}
    power = 1.01 * shim(b1, objective="efficiency", **lifted).overall.power_ratio
    sar = 1.01 * shim(b1, objective="sar-efficiency", **lifted).overall.sar_ratio
    with pytest.raises(InputError, match=r"within max_power_ratio=\S+ and max_sar_ratio="):
        shim(b1, mask=mask, vops=vops, max_power_ratio=power, max_sar_ratio=sar)


def test_the_reachable_target_is_the_true_one():
    # With a field that is the same in every voxel, the most comes from all channels in phase at their limit.
    b1 = np.broadcast_to(np.array([1, 2j, -3, 0.5]), (6, 6, 1, 4))
    with pytest.raises(
        InputError, match=r"^target: 100 cannot be reached in slice 0 within max_amplitude"
    ) as caught:
        shim(b1, mask=np.ones((6, 6)), target=100, max_amplitude=2)
    assert 0.998 * 13 < remedy(caught.value)["target"] <= 13


@pytest.mark.parametrize(
    ("option", "metric"),
    [
        ("max_power", "power"),
        ("max_amplitude", "peak_amplitude"),
        ("max_local_sar", "local_sar"),
        ("max_global_sar", "global_sar"),
    ],
)
def test_an_absolute_limit_is_designed_for_and_the_target_still_reached(option, metric):
    b1, mask = ring_maps(2)
    parts = {"mask": mask, "vops": random_vops(0, 20, 8), "global_q": random_vops(1, 8, 8).sum(axis=0)}
    free = shim(b1, **parts, target=5, max_sar_ratio="inf")
    limit = 0.85 * getattr(free.overall, metric)
    held = shim(b1, **parts, target=5, max_sar_ratio="inf", **{option: limit})
    audit(held, b1, **parts)
    assert 0.999 * limit < getattr(held.overall, metric) <= limit
    assert held.overall.mean_field == pytest.approx(5)


def test_rounding_keeps_the_relative_scale_and_costs_little_field():
    b1, mask = ring_maps()
    result = shim(b1 * [[0.7], [1], [1.5]], mask=mask, mode="slice", vops=random_vops(0, 20, 8))
    rounded = rounded_for_text(result)
    exact = np.array([entry.weights for entry in result.shims])
    assert rounded.magnitude.max() <= 1
    typed = complex_weights(rounded.magnitude, rounded.phase, rounded.scale)
    np.testing.assert_allclose(typed, exact, atol=3e-3 * rounded.scale)


@pytest.mark.parametrize("vops", [None, np.eye(8)[:, None] * np.eye(8)[:, :, None]])
def test_local_sar_that_was_not_assessed_is_a_warning(vops):
    b1, mask = ring_maps()
    assert any("Local SAR was not assessed" in text for text in shim(b1, mask=mask, vops=vops).warnings)
    assert not any("SAR" in text for text in shim(b1, mask=mask, vops=random_vops(0, 20, 8)).warnings)
