"""The spatial penalty of `rnls`: what it gains, what it keeps, and how it is tiled."""

import numpy as np
import pytest

from scanside import fit_t1rho
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.neighbours import blocks
from scanside.t1rho.neighbours.inputs import signal_basis
from scanside.t1rho.neighbours.pooling import correlation_between, pool
from scanside.t1rho.options import T1rhoOptions
from tests.t1rho import studies
from tests.t1rho.cartilage import (
    MAIN_MAP,
    TSL_MS,
    arcs,
    contrast_kept,
    coverage,
    maps_of,
    median_error,
    spots,
)
from tests.t1rho.noisy import decays, disc, scanned
from tests.t1rho.reference import BOUNDS, simulate
from tests.t1rho.studies import fitted

JOINT = arcs(4)


def pooled(images, **options):
    return maps_of(images, "mono", method="rnls", **options)


def even(shape, snr=20, time_ms=40, **noise):
    return scanned(decays(np.full(shape, float(snr)), np.full(shape, time_ms), TSL_MS["mono"]), **noise)


@pytest.mark.parametrize(
    ("model", "snr", "zero_fill", "gain"), [("mono", 15, 2, 2.1), ("biexp", 30, 2, 2.2), ("mono", 15, 1, 2.7)]
)
def test_cartilage_has_less_error_and_keeps_its_lesions(model, snr, zero_fill, gain):
    def estimate(joint, **options):
        return maps_of(joint.scan(model, snr, zero_fill), model, **options)

    name, maps = MAIN_MAP[model], estimate(JOINT, method="rnls", uncertainty=True)
    assert median_error(JOINT, estimate(JOINT)[name]) > gain * median_error(JOINT, maps[name])
    assert contrast_kept(JOINT, lambda joint: estimate(joint, method="rnls")[name], 4) > 0.85
    assert 0.88 < coverage(JOINT, maps, name, JOINT.cartilage) < 0.985


def test_it_is_no_worse_where_there_is_little_noise():
    images = JOINT.scan("mono", 200, 2)
    plain, smooth = (
        median_error(JOINT, maps["t1rho_ms"]) for maps in (maps_of(images, "mono"), pooled(images))
    )
    assert smooth < plain


@pytest.mark.parametrize("contrast", studies.CONTRASTS)
@pytest.mark.parametrize("shape", ["stripes", "rings"])
def test_thin_structures_keep_their_means(shape, contrast):
    gain, worst_mean, unpooled = studies.thin_structures(shape, contrast)
    assert gain >= 0.4
    # Where layers differ by only 2 σ, noise skews even least squares' means by over 3%.
    assert worst_mean <= (0.03 if contrast == "all maps differ" else min(0.05, unpooled))


@pytest.mark.parametrize("zero_fill", [1, 2])
def test_even_tissue_gains_no_spots(zero_fill):
    images = even((128, 128, 2), 15, coils=1, zero_fill=zero_fill)
    assert spots(images, 40) < 0.05 * spots(images, 40, method="hybrid")


@pytest.mark.parametrize("model", BOUNDS)
def test_standard_errors_allow_for_the_pooling(model):
    assert all(0.88 < share < 0.995 for share in studies.pooled_coverage(model))


def test_correlated_neighbours_are_worth_fewer():
    white, filled = (np.median(pooled(even((64, 64), zero_fill=n))["effective_neighbours"]) for n in (1, 2))
    assert 5 < filled < 0.8 * white < 81


def test_the_mean_and_its_variance_are_those_of_the_weights():
    rng, offsets, shape = np.random.default_rng(0), (-3, -1, 0, 2), (2, 5, 21)
    signals, weights = rng.random((3, *shape), "f"), rng.random((2, 16, 5, 21), "f")
    usable, rho = (rng.random(shape) < 0.8).astype("f"), np.array([[1, 0.6, 0.1], [1, 0.4, -0.2]])
    means, shares = np.empty_like(signals), np.empty_like(usable)
    between = correlation_between(offsets, rho)
    guide, sharpness = rng.random((2, 4, 5, 21), "f"), rng.random((2, 4, 5, 21), "f")
    pool(
        means,
        shares,
        signals,
        usable,
        (guide, weights, sharpness),
        (0, 0),
        (0, 5, 0, 21),
        offsets,
        between,
        np.float32(0.7),
    )
    for z, x, y in np.ndindex(shape):
        places = np.array([(x + i, y + j) for i in offsets for j in offsets])
        on_grid = np.all((places >= 0) & (places < shape[1:]), axis=1)
        xs, ys = places[on_grid].T
        unlike = 1 + np.square(guide[z, :, xs, ys] - guide[z, :, x, y]) @ sharpness[z, :, x, y]
        w = np.where(
            (xs == x) & (ys == y), 1, 0.7 * weights[z, on_grid, x, y] * usable[z, xs, ys] / unlike**4
        )
        across, along = (
            np.append(r, [0] * 3)[abs(a[:, None] - a)] for r, a in zip(rho, (xs, ys), strict=True)
        )
        np.testing.assert_allclose(means[:, z, x, y], signals[:, z, xs, ys] @ w / w.sum(), rtol=1e-5)
        np.testing.assert_allclose(shares[z, x, y], w @ (across * along) @ w / w.sum() ** 2, rtol=1e-5)


def test_the_basis_keeps_the_noise_and_ignores_the_images_order():
    times = np.array([[30.0, 0, 60, 10]])
    basis = signal_basis(times)
    np.testing.assert_allclose(basis @ basis.T, np.diag([1, 1, 1, 1, 0]), atol=1e-6)
    np.testing.assert_allclose(signal_basis(times[:, ::-1]), basis[:, ::-1], atol=1e-6)


def test_blocks_join_without_a_seam(monkeypatch):
    shape = (151, 139, 2)
    tissue = disc(shape) & ~disc(shape, 0.55)
    images = scanned(decays(20 * tissue, np.full(shape, 40), TSL_MS["mono"]), coils=1)
    whole = pooled(images)
    monkeypatch.setattr(blocks, "SIDE", 40)
    for name, values in pooled(np.asfortranarray(images)).items():
        np.testing.assert_allclose(values[tissue], whole[name][tissue], rtol=2e-4, err_msg=name)


def test_it_sees_nothing_outside_the_mask():
    images, mask = even((30, 30)), np.zeros((30, 30), bool)
    mask[5:20, 8:] = True
    changed = np.where(mask[..., None], images, 1.02 * images)
    first, second = (pooled(each, mask=mask, noise_sigma=1) for each in (images, changed))
    np.testing.assert_array_equal(first["t1rho_ms"], second["t1rho_ms"])
    np.testing.assert_array_equal(np.isnan(first["effective_neighbours"]), ~mask)


def test_air_is_neither_pooled_nor_determined():
    maps = pooled(even((100, 100), snr=0, coils=1), noise_sigma=1)
    assert np.mean(maps["status"] == 5) > 0.98
    assert np.all(maps["effective_neighbours"] == 1)


def test_without_air_faint_magnitudes_lose_the_floor_of_one_channel():
    images = even((64, 64), snr=5, coils=1)
    result = fit_t1rho(images, TSL_MS["mono"], method="rnls", motion="none")
    assert (result.summary["noise"]["floor"], result.summary["noise"]["coils"]) == ("least", 1)
    assert np.median(result.maps["t1rho_ms"]) == pytest.approx(40, rel=0.07)
    assert np.median(pooled(images, noise="gaussian")["t1rho_ms"]) > 46


def test_a_smaller_spatial_weight_pools_less():
    images = even((48, 48))
    counts = [np.median(pooled(images, spatial_weight=w)["effective_neighbours"]) for w in (1e-4, 0.05, 1)]
    assert counts[0] < 1.05 < counts[1] < 0.7 * counts[2]
    assert "effective_neighbours" not in pooled(images, spatial_weight=0)


def test_complex_images_are_pooled_whatever_their_phase():
    phase = np.exp(2j * np.pi * np.random.default_rng(0).random((48, 48, 1)))
    images = (even((48, 48)) + 1j * even((48, 48), snr=0, seed=1)) * phase
    plain, smooth = (maps["t1rho_ms"] for maps in (maps_of(images, "mono"), pooled(images)))
    assert smooth.std() < plain.std() / 3
    assert smooth.mean() == pytest.approx(40, rel=0.015)


def test_a_stripe_that_differs_only_in_t2_is_kept():
    tsl_ms, te_ms = np.array([0.0, 10, 40, 80, 0, 0, 0]), np.array([0.0, 0, 0, 0, 13, 26, 51])
    t2_ms = np.where(np.indices((64, 64))[0] % 16 < 4, 45.0, 30)
    images = scanned(40 * np.exp(-tsl_ms / 40 - te_ms / t2_ms[..., None]))
    plain, smooth = (
        fit_t1rho(images, tsl_ms, t2_prep_ms=te_ms, method=method, motion="none").maps
        for method in ("hybrid", "rnls")
    )
    assert smooth["t2_ms"][t2_ms > 40].mean() == pytest.approx(45, rel=0.03)
    assert smooth["t1rho_ms"].std() < plain["t1rho_ms"].std() / 2


def test_auto_chooses_on_the_pooled_signal():
    tissue = {"long_ms": (45, 45), "short_ms": (2, 2), "long_fraction": (0.8, 0.8)}
    mono, biexp = (
        simulate("mono", (48, 48), t1rho_ms=(40, 40))[0],
        simulate("biexp", (48, 48), noise=0.04, **tissue)[0],
    )
    assert np.mean(fitted(mono, model="auto", method="rnls").maps["model_choice"] == 1) > 0.95
    plain, smooth = (
        np.mean(fitted(biexp, model="auto", method=m).maps["model_choice"] == 3) for m in ("hybrid", "rnls")
    )
    assert plain < 0.4 < 0.8 < smooth


def test_neighbours_lie_in_the_plane_of_the_finest_voxels():
    images, options = even((48, 48, 3)), T1rhoOptions(method="rnls", noise_sigma=1, motion="none")
    upright, turned = (
        fit(each, TSL_MS["mono"], options, Run(), voxel_mm=voxel_mm).maps["t1rho_ms"]
        for each, voxel_mm in ((images, (0.5, 0.5, 3)), (images.transpose(2, 0, 1, 3), (3, 0.5, 0.5)))
    )
    np.testing.assert_allclose(turned.transpose(1, 2, 0), upright, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 40_000), (2, 3, 500), (1, 700), (301, 1, 2)])
def test_any_shape_is_fitted(shape):
    maps = pooled(even(shape, snr=50), noise_sigma=1)
    assert np.median(maps["t1rho_ms"]) == pytest.approx(40, rel=0.01)
    assert (np.median(maps["effective_neighbours"]) > 1) == (shape[:2] != (1, 1))


def test_pooling_does_not_make_a_regions_median_look_more_certain():
    images, labels = even((64, 64), zero_fill=2), np.ones((64, 64), int)
    errors = []
    for method in ("hybrid", "rnls"):
        result = fit_t1rho(images, TSL_MS["mono"], labels=labels, method=method, motion="none")
        (region,) = result.summary["regions"]
        errors.append(region["maps"]["t1rho_ms"]["sd"] / np.sqrt(region["independent_voxels"]))
    assert 0.8 < errors[1] / errors[0] < 1.6
