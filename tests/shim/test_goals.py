from dataclasses import replace

import numpy as np
import pytest

from tests.shim.cases import audit, mean_cov, random_vops, ring_maps, shim
from tests.shim.reference import best_weights, score


@pytest.mark.parametrize("phase_only", [False, True])
@pytest.mark.parametrize("objective", ["uniform", "cov", "efficiency", "sar-efficiency"])
def test_each_objective_matches_scipy(objective, phase_only):
    b1, mask = ring_maps(4, size=16, slices=1)
    vops = random_vops(4, 12, 8)
    result = shim(b1, mask=mask, vops=vops, objective=objective, phase_only=phase_only)
    reference = best_weights(b1[mask], result.baseline.weights, objective, vops, phase_only, starts=6)
    ours, theirs = (
        score(b1[mask], weights, objective, vops) for weights in (result.shims[0].weights, reference)
    )
    assert ours <= 1.002 * theirs
    audit(result, b1, mask, vops)


def test_mls_minimises_the_plain_cost_whatever_the_nulls():
    b1, mask = ring_maps(5, channels=4)
    plain = shim(b1, mask=mask, method="mls")
    assert plain.model is None
    assert plain.overall.cov == pytest.approx(shim(b1, mask=mask, objective="cov").overall.cov, rel=1e-3)
    assert plain.overall.cov < 0.999 * shim(b1, mask=mask).overall.cov


@pytest.mark.parametrize("method", ["hybrid", "cnn", "mls"])
def test_phase_only_and_channels_off_hold_for_every_method(method):
    b1, mask = ring_maps()
    result = shim(b1, mask=mask, method=method, phase_only=True, channels_off="2, 8")
    np.testing.assert_allclose(
        result.shims[0].magnitude, np.array([1, 0, 1, 1, 1, 1, 1, 0]) / 6**0.5, atol=1e-12
    )
    assert result.dead_channels == []
    audit(result, b1, mask)


def test_a_channel_that_is_off_is_designed_without():
    b1, mask = ring_maps()
    lifted = {"mask": mask, "max_power_ratio": "inf"}
    assert shim(b1, channels_off=[8], **lifted).overall.cov == pytest.approx(
        shim(b1[..., :7], **lifted).overall.cov, rel=1e-3
    )


def test_a_voxel_of_weight_two_counts_twice():
    b1, mask = ring_maps(slices=2)
    baseline = shim(b1, mask=mask).baseline.weights
    weight = np.broadcast_to([2.0, 1.0], mask.shape).copy()
    weight[:5] = 0
    weighted = shim(b1, mask=mask, baseline=baseline, voxel_weights=weight)
    repeated = shim(b1[:, :, [0, 0, 1]], mask=(mask & (weight > 0))[:, :, [0, 0, 1]], baseline=baseline)
    assert weighted.target == pytest.approx(repeated.target)
    assert weighted.overall.cov == pytest.approx(repeated.overall.cov, rel=1e-3)
    np.testing.assert_allclose(weighted.shims[0].weights, repeated.shims[0].weights, atol=5e-3)


def test_a_weighting_with_a_far_tail_shims_its_centre():
    b1, mask = ring_maps(size=64)
    x, y, z = np.indices(mask.shape)
    weight = np.exp(-((x - 20) ** 2 + (y - 30) ** 2) / 8 - 150 * z)
    result = shim(b1, mask=mask, voxel_weights=weight, mode="slice", objective="cov")
    assert all(entry.metrics.cov < 0.1 * entry.baseline.cov for entry in result.shims)


@pytest.mark.parametrize("mode", ["volume", "slice"])
def test_a_target_map_that_some_weights_give_is_met(mode):
    b1, mask = ring_maps(channels=4)
    truth = shim(b1, mask=mask).baseline.weights * [1.4, 0.6, 1j, 1]
    pattern = np.abs(b1 @ truth)
    result = shim(
        b1, mask=mask, mode=mode, target_map=7 * pattern, target=pattern[mask].mean(), max_power_ratio="inf"
    )
    np.testing.assert_allclose(result.field()[mask], pattern[mask], atol=0.06 * result.target)
    assert result.overall.pattern_error < 0.01 < result.overall_baseline.pattern_error
    field = result.field()[mask].astype(float)
    assert result.overall.rmse == pytest.approx(np.sqrt(np.mean((field - pattern[mask]) ** 2)), abs=1e-6)
    assert result.overall.cov == pytest.approx(field.std() / field.mean())


@pytest.mark.parametrize("limited", ["power", "sar"])
def test_the_tradeoff_curve_falls_and_each_point_is_a_usable_design(limited):
    b1, mask = ring_maps(2)
    given = {"mask": mask, "vops": random_vops(0, 20, 8), "mode": "slice", "objective": "cov"}
    result = shim(b1, **given, tradeoff=limited, tradeoff_points=5)
    option, points = result.tradeoff.option, result.tradeoff.points
    assert (option, len(points)) == (f"max_{limited}_ratio", 5)
    assert (np.diff([point.limit for point in points]) > 0).all()
    assert (np.diff([point.cov for point in points]) <= 0).all()
    assert points[0].cov > 1.1 * points[-1].cov
    assert points[-1].cov == pytest.approx(mean_cov(shim(b1, **given, **{option: "inf"})), rel=1e-2)
    for point in points:
        alone = shim(b1, **given, **{option: point.limit})
        assert point.cov <= 1.01 * mean_cov(alone)  # Its neighbours may lead it to a better optimum.
        audit(replace(alone, shims=point.shims, overall=point.overall), b1, mask, given["vops"])


def test_supplied_weights_are_measured_and_not_changed():
    b1, mask = ring_maps()
    designed = shim(b1, mask=mask, mode="slice")
    result = shim(b1, mask=mask, mode="slice", weights=[3 * entry.weights for entry in designed.shims])
    assert (result.method, result.model) == ("supplied", None)
    for ours, theirs in zip(result.shims, designed.shims, strict=True):
        np.testing.assert_allclose(ours.weights, theirs.weights)
        assert vars(ours.metrics) == pytest.approx(vars(theirs.metrics))


def test_supplied_weights_that_break_a_limit_are_driven_lower():
    b1, mask = ring_maps()
    wasteful = shim(b1, mask=mask).baseline.weights * (-1) ** np.arange(8)
    result = shim(b1, mask=mask, weights=wasteful)
    audit(result, b1, mask)
    assert result.shims[0].reached < 1
    assert any("under the target" in warning for warning in result.warnings)
