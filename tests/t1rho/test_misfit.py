import numpy as np
import pytest
from scipy import ndimage

from scanside.runtime.run import Run
from scanside.t1rho.noise.neighbours import settle_misfit
from scanside.t1rho.tiles import Stack
from tests.t1rho import noise_studies as studies
from tests.t1rho.noise_studies import SHAPE
from tests.t1rho.noisy import TSL_MS, decays, disc, rotary_echo, scanned
from tests.t1rho.studies import fitted

TISSUE = disc(SHAPE)


@pytest.mark.parametrize("zero_fill", [1, 2])
@pytest.mark.parametrize(("image", "snr"), [(0, 30), (1, 30), (2, 30), (3, 100)])
def test_a_half_bright_image_is_caught_and_the_tissue_beside_it_is_kept(image, snr, zero_fill):
    inside, beside = studies.dim_image(image, snr, zero_fill=zero_fill)
    assert inside < 0.05
    assert beside > 0.99


@pytest.mark.parametrize("zero_fill", [1, 2])
def test_the_rim_of_a_fault_does_not_raise_the_floor_beside_it(zero_fill):
    clean = decays(30.0 * TISSUE, 40)
    clean[20:50, 20:50, :, 1] /= 2
    times = fitted(scanned(clean, 1, 8, zero_fill), TSL_MS).maps["t1rho_ms"]
    assert np.median([times[50:56, 20:56], times[20:56, 50:56].swapaxes(0, 1)]) == pytest.approx(
        40, rel=0.025
    )


@pytest.mark.parametrize("shape", [(2, 2), (8, 8, 2)])
def test_a_curve_that_levels_off_is_misfit_however_few_voxels_have_it(shape):
    result = fitted(np.broadcast_to([1027.0, 249, 208, 213], (*shape, 4)), [0, 10, 30, 50])
    assert (result.maps["status"] == 6).all()
    assert np.isfinite(result.maps["t1rho_ms"]).all()
    assert any("does not fit 100% of the tissue" in warning for warning in result.summary["warnings"])


def test_a_lone_curve_is_judged_by_the_size_of_its_residual():
    for dimmed, status in ((0.9, 0), (0.5, 6)):
        assert fitted(decays([[100]], 40) * [1, 1, dimmed, 1], TSL_MS).maps["status"] == status


def test_the_small_residual_of_cartilage_is_no_misfit_at_any_snr():
    clean = decays(900.0 * TISSUE, 45) + decays(100.0 * TISSUE, 6)
    maps = fitted(scanned(clean, 1, 1), TSL_MS).maps
    assert 0.015 < np.median(maps["nrmsr"][TISSUE]) < 0.04
    assert (maps["status"][TISSUE] == 0).all()


@pytest.mark.parametrize("zero_fill", [1, 2])
def test_a_large_residual_of_noise_is_no_misfit(zero_fill):
    maps = fitted(scanned(decays(10.0 * TISSUE, 40), 1, 1, zero_fill), TSL_MS).maps
    assert np.median(maps["nrmsr"][TISSUE]) > 0.075
    assert np.mean(maps["status"] == 6) < 0.003
    assert maps["status"].max() <= 6


@pytest.mark.parametrize("images", [6, 10, 32])
def test_a_long_tail_of_faint_images_is_no_misfit(images):
    tsl_ms = np.linspace(0, 150, images)
    status = fitted(scanned(decays(15.0 * TISSUE, 40, tsl_ms), 1, 1, 1.5), tsl_ms).maps["status"]
    assert np.mean(status[TISSUE] == 0) > 0.995


def test_banding_is_mostly_caught():
    np.testing.assert_allclose(rotary_echo(np.zeros(1), np.ones(1))[0], np.exp(-TSL_MS / 40))
    _, caught, kept = studies.banding(50)
    assert caught > 0.6
    assert kept > 0.85


@pytest.mark.parametrize("shape", [(70, 60, 3), (3, 70, 60), (70, 3, 60), (70, 60), (3, 90)], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_neighbours_vote_in_the_plane_whatever_its_place_in_memory(shape, order, monkeypatch):
    monkeypatch.setattr("scanside.t1rho.noise.neighbours._BAND_VOXELS", 1)
    flagged = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 5, 6, 8, 10]), shape)
    doubted, sound = flagged >= 6, np.isin(flagged, (0, 2))
    window = np.ones([7 if length > 3 else 1 for length in shape], int)
    leads = ndimage.correlate(1 * doubted - sound, window, mode="constant")
    expected = np.where((doubted & (leads >= 2)) | (sound & (leads >= 13)), 6, flagged % 8)
    stack = Stack(np.zeros((*shape, 2), order=order), None)
    settled = settle_misfit(stack.flat(flagged), stack, [0, 0, 0], Run())
    np.testing.assert_array_equal(stack.volume(settled), expected)
