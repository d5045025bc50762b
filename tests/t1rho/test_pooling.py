"""What the spatial penalty of `rnls` gains in cartilage, what it keeps, and what it says of itself."""

import numpy as np

from scanside import fit_t1rho
from tests.t1rho.cartilage import TSL_MS, arcs, contrast_kept, maps_of, median_error
from tests.t1rho.noisy import decays, scanned
from tests.t1rho.reference import simulate
from tests.t1rho.studies import fitted


def even(**noise):
    return scanned(decays(np.full((64, 64), 20), np.full((64, 64), 40), TSL_MS["mono"]), **noise)


def test_cartilage_has_less_error_and_keeps_its_lesions():
    def estimate(joint, method="rnls"):
        return maps_of(joint.scan("mono", 15, 2), "mono", method=method)["t1rho_ms"]

    joint = arcs(4)
    assert median_error(joint, estimate(joint, "hybrid")) > 1.4 * median_error(joint, estimate(joint))
    assert contrast_kept(joint, estimate, 4) > 0.8


def test_effective_neighbours_tell_how_far_the_variance_falls():
    mask = np.indices((64, 64))[0] > 0
    counts = []
    for zero_fill in (1, 2):
        images = even(zero_fill=zero_fill)
        plain, pooled = (maps_of(images, "mono", mask=mask, method=method) for method in ("hybrid", "rnls"))
        np.testing.assert_array_equal(np.isnan(pooled["effective_neighbours"]), ~mask)
        counts.append(np.nanmedian(pooled["effective_neighbours"]))
        fall = (np.nanmedian(abs(plain["t1rho_ms"] - 40)) / np.nanmedian(abs(pooled["t1rho_ms"] - 40))) ** 2
        assert 0.5 < fall / counts[-1] < 1.3
    assert counts[1] < counts[0] / 2


def test_pooling_does_not_make_a_regions_median_look_more_certain():
    errors, labels = [], np.ones((64, 64), int)
    for method in ("hybrid", "rnls"):
        result = fit_t1rho(even(zero_fill=2), TSL_MS["mono"], labels=labels, method=method, motion="none")
        (region,) = result.summary["regions"]
        errors.append(region["maps"]["t1rho_ms"]["sd"] / np.sqrt(region["independent_voxels"]))
    assert 0.8 < errors[1] / errors[0] < 1.6


def test_auto_chooses_on_the_pooled_signal():
    def chosen(images, method):
        return fitted(images, model="auto", method=method).maps["model_choice"]

    tissue = {"long_ms": (45, 45), "short_ms": (2, 2), "long_fraction": (0.8, 0.8)}
    mono, biexp = simulate("mono", (48, 48), t1rho_ms=(40, 40)), simulate("biexp", (48, 48), **tissue)
    assert np.mean(chosen(mono[0], "rnls") == 1) > 0.9
    assert np.mean(chosen(biexp[0], "hybrid") == 3) < 0.7 < 0.85 < np.mean(chosen(biexp[0], "rnls") == 3)
