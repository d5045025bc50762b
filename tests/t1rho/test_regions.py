import numpy as np
import pytest

from tests.t1rho.noisy import TSL_MS, decays, scanned
from tests.t1rho.reference import PAPER_TSL_MS, signals_of
from tests.t1rho.studies import fitted

EVERYWHERE = np.ones((40, 50), bool)


@pytest.mark.parametrize(
    ("model", "truth", "zero_fill"),
    [
        ("mono", {"t1rho_ms": 40}, 1),
        ("mono", {"t1rho_ms": 40}, 2),
        ("stretched", {"t1rho_ms": 40, "beta": 0.7}, 2),
        ("biexp", {"long_ms": 40, "short_ms": 2, "long_fraction": 0.7}, 1),
    ],
)
def test_every_error_of_a_mean_signals_fit_is_its_scatter(model, truth, zero_fill):
    x, y = np.indices((160, 160))
    truth = truth | {"amplitude": np.full(x.shape, 100.0)}
    images = scanned(signals_of(model, PAPER_TSL_MS, truth), 1, 0, zero_fill)
    # Diagonal bands, three voxels thick, as cartilage may lie.
    labels = 1 + (x + y) % 160 // 4 * 10 + x // 16
    summary = fitted(images, model=model, labels=labels * ((x + y) % 4 < 3), uncertainty=True).summary
    fits = [region["mean_signal_fit"] for region in summary["regions"]]
    for name in truth:
        errors = np.mean([fit[f"{name}_se"] for fit in fits])
        assert errors == pytest.approx(np.std([fit[name] for fit in fits]), rel=0.12), name
    assert (summary["regions"][0]["independent_voxels"] < 24) == (zero_fill == 2)


def with_other_tissue(share, t1rho_ms, **options):
    other = np.random.default_rng(0).random(EVERYWHERE.shape) < share
    images = scanned(decays(np.full(other.shape, 100.0), np.where(other, t1rho_ms, 40)))
    summary = fitted(images, TSL_MS, labels=EVERYWHERE, **options).summary
    return other, summary["regions"][0], summary["warnings"]


def test_fluid_is_left_out_of_a_region_and_counted():
    fluid, region, warnings = with_other_tissue(0.03, 600)
    assert (region["outliers"], region["counted"]) == (fluid.sum(), (~fluid).sum())
    assert region["maps"]["t1rho_ms"]["mean"] == pytest.approx(40, rel=0.005)
    assert region["maps"]["t1rho_ms"]["sd"] < 1.5
    assert region["mean_signal_fit"]["t1rho_ms"] == pytest.approx(40, rel=0.005)
    assert warnings == []


def test_a_lesion_is_no_outlier_and_valid_ms_replaces_the_rule():
    lesion, region, _ = with_other_tissue(0.05, 80)
    assert region["outliers"] == 0
    assert region["maps"]["t1rho_ms"]["mean"] == pytest.approx(40 + 40 * lesion.mean(), rel=0.005)
    _, region, _ = with_other_tissue(0.03, 600, valid_ms="0:3000")
    assert (region["outliers"], region["counted"]) == (0, EVERYWHERE.size)


def test_a_region_leaves_out_misfit_and_says_when_it_loses_over_a_quarter():
    clean = decays(np.full(EVERYWHERE.shape, 100.0), 40)
    clean[:8, :, 1] /= 2
    clean[8:10] = np.nan
    labels = np.where(np.arange(40)[:, None] < 20, 1, 2) * EVERYWHERE
    summary = fitted(scanned(clean), TSL_MS, labels=labels).summary
    first = summary["regions"][0]
    assert (first["status_counts"]["misfit"], first["counted"]) == (400, 500)
    assert first["mean_signal_fit"]["t1rho_ms"] == pytest.approx(40, rel=0.005)
    (warning,) = [warning for warning in summary["warnings"] if warning.startswith("Region")]
    assert "Region 1 leaves out 50% of its 1000 voxels: 400 do not follow the model, 100 failed" in warning
