"""Weak slices, small regions, boxes, and the maps' orientation."""

import itertools

import numpy as np
import pytest

from scanside import design_shim, samples
from tests.formats.reading import refused
from tests.formats.scans import affine_of, npz
from tests.shim.cases import audit, random_vops, ring_maps, shim
from tests.shim.reference import best_weights, least_error, most_in_the_weakest, score


def rms_error(rows, weights, target):
    return np.sqrt(np.mean((np.abs(rows @ weights) - target) ** 2))


@pytest.mark.parametrize("weakness", [0.3, 0.6, 0.8])
@pytest.mark.parametrize("with_vops", [False, True])
def test_a_weak_slice_has_the_least_error_that_the_limits_allow(weakness, with_vops):
    b1, mask = ring_maps(3, size=14)
    b1[:, :, 0] *= weakness
    vops = random_vops(3, 6, 8) if with_vops else None
    result = shim(b1, mask=mask, vops=vops, mode="slice", method="mls")
    audit(result, b1, mask, vops)
    rows, weak = b1[:, :, 0][mask[:, :, 0]], result.shims[0]
    best = least_error(rows, result.baseline.weights, result.target, vops)
    assert weak.reached < 1
    assert rms_error(rows, weak.weights, result.target) <= 1.002 * rms_error(rows, best, result.target)


@pytest.mark.parametrize("seed", range(12))
def test_few_voxels_get_the_most_field_that_scipy_finds(seed):
    random = np.random.default_rng(seed)
    b1, body = ring_maps(seed, channels=(4, 8, 12)[seed % 3])
    mask = np.zeros_like(body)
    mask[tuple(random.choice(np.argwhere(body), (4, 4, 9, 30)[seed % 4], replace=False).T)] = True
    lifted = {"mask": mask, "max_power_ratio": "inf"}
    rows, result = b1[mask], shim(b1, objective="worst-voxel", **lifted)
    audit(result, b1, mask)
    ours = np.abs(rows @ result.shims[0].weights).min()
    assert result.overall.min_field == pytest.approx(ours)
    assert ours / result.shims[0].scale >= 0.998 * most_in_the_weakest(rows)
    efficient = shim(b1, objective="efficiency", **lifted).shims[0].weights
    best = best_weights(rows, result.baseline.weights, "efficiency", starts=12, max_power_ratio=1e3)
    assert score(rows, efficient, "efficiency") <= 1.002 * score(rows, best, "efficiency")


@pytest.mark.parametrize("objective", ["uniform", "cov", "efficiency", "worst-voxel"])
def test_one_voxel_gets_all_channels_in_phase_there(objective):
    b1, _ = ring_maps()
    mask = np.zeros(b1.shape[:3], bool)
    mask[5, 12, 1] = True
    result = shim(b1, mask=mask, objective=objective)
    assert result.overall.mean_field / result.shims[0].scale == pytest.approx(
        np.linalg.norm(b1[5, 12, 1]), 1e-3
    )
    assert (result.shims[0].slices, result.weak_channels) == ([1], [])
    assert any("fewer voxels than channels" in text for text in result.warnings) == (
        objective in ("uniform", "cov")
    )
    assert np.isfinite(result.field()).all()


def test_the_worst_voxel_follows_a_target_map():
    b1, mask = ring_maps(channels=4, size=10, slices=1)
    pattern = 1 + np.indices(mask.shape)[0] / 5
    result = shim(b1, mask=mask, objective="worst-voxel", target_map=pattern, max_power_ratio="inf")
    rows = b1[mask] / pattern[mask][:, None]
    assert np.abs(rows @ result.shims[0].weights).min() / result.shims[
        0
    ].scale >= 0.998 * most_in_the_weakest(rows)


def test_a_far_element_is_no_weak_channel_but_a_faulty_one_is():
    head = samples.head((48, 48, 4))
    b1 = head.b1 * np.exp(
        -3 * np.abs(np.linspace(0, 2, 48)[:, None, None, None] - 2 * (np.arange(8) % 3 == 0))
    )
    mask = head.mask & (np.indices(head.mask.shape)[0] < 12)
    energy = np.sqrt(np.mean(np.abs(b1[mask]) ** 2, axis=0))
    assert energy.min() < np.median(energy) / 4
    assert shim(b1, mask=mask, baseline=np.eye(8)[1]).weak_channels == []
    b1[..., 3] *= 0.1
    assert shim(b1, mask=mask, baseline=np.eye(8)[1]).weak_channels == [4]


@pytest.mark.parametrize("orientation", ["axial", "sagittal", "oblique"])
def test_a_box_takes_the_voxels_whose_centres_it_holds(orientation):
    b1, mask = ring_maps(slices=9)
    affine = affine_of(orientation)
    positions = np.moveaxis(np.indices(mask.shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    centre, size = positions[9, 12, 4] + 0.1, np.array([9, 7, 8.0])
    inside = (np.abs(positions - centre) <= size / 2).all(axis=-1) & mask
    file = npz(b1=b1, mask=mask, affine=affine)
    result = design_shim(file, box_mm=", ".join(map(str, [*centre, *size])))
    np.testing.assert_array_equal(result.mask, inside)
    assert result.shims[0].slices == np.flatnonzero(inside.any(axis=(0, 1))).tolist() != list(range(9))
    np.testing.assert_array_equal(result.weights, design_shim(b1, inside).weights)
    refused(
        "^box_mm: holds no voxel of the mask or body, which is centred at",
        design_shim,
        file,
        box_mm=[900, 0, 0, 5, 5, 5],
    )


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ("0,0,0,9,9,9", "needs the maps' position"),
        ("1,2,3", "needs a centre"),
        ("1,2,3,4,0,4", "needs a centre"),
    ],
)
def test_a_box_that_cannot_be_placed_is_refused(box, message):
    refused(f"^box_mm: {message}", design_shim, *ring_maps(), box_mm=box)


@pytest.mark.parametrize("mode", ["slice", "volume"])
def test_flips_and_a_transpose_change_no_weight(mode):
    head = samples.head((26, 22, 4))
    random = np.random.default_rng(0)
    b1 = head.b1 + 0.05 * np.abs(head.b1).mean() * random.normal(size=(26, 22, 4, 16)).view(complex)
    images = {"b1": b1, "mask": head.mask, "voxel_weights": random.uniform(0.5, 1, head.mask.shape)}
    expected = design_shim(**images, mode=mode)
    for x, y, z, axes in itertools.product((1, -1), (1, -1), (1, -1), ((0, 1), (1, 0))):
        turned = {name: np.moveaxis(image[::x, ::y, ::z], (0, 1), axes) for name, image in images.items()}
        result = design_shim(**turned, mode=mode)
        np.testing.assert_allclose(result.weights[::z], expected.weights, atol=1e-9)
        assert result.overall.null_voxels == expected.overall.null_voxels
