import numpy as np
import pytest

from scanside import samples
from scanside.t1rho.network import Starter
from tests.t1rho.reference import PAPER_TSL_MS, scipy_fit, simulate
from tests.t1rho.studies import KNEE_TSL_MS, fitted


def test_a_regions_statistics_leave_out_and_count_what_cannot_be_trusted():
    images, _ = simulate("mono", (40, 30))
    images[0], images[1], images[2] = np.nan, 0, 0.02
    images[3] = np.exp(-PAPER_TSL_MS / 2)
    labels = np.zeros((40, 30))
    labels[:20], labels[25:] = 7, 70_000
    result = fitted(np.asfortranarray(images), labels=labels, bounds="t1rho_ms=5:3000", valid_ms="0:100")
    first, second = result.summary["regions"]
    assert (first["label"], first["voxels"], second["label"], second["voxels"]) == (7, 600, 70_000, 450)
    expected = {
        "converged": 480,
        "not_fitted": 30,
        "on_bound": 30,
        "stopped": 0,
        "failed": 30,
        "undetermined": 30,
        "misfit": 0,
        "misaligned": 0,
    }
    assert first["status_counts"] == expected
    times = result.maps["t1rho_ms"][4:20].astype(float)
    valid = times[times <= 100]
    assert (first["time_on_bound"], first["outside_valid_ms"], first["counted"]) == (
        30,
        480 - valid.size,
        valid.size,
    )
    found = [first["maps"]["t1rho_ms"][key] for key in ("mean", "sd", "q1", "median", "q3")]
    assert found == pytest.approx([valid.mean(), valid.std(ddof=1), *np.percentile(valid, [25, 50, 75])])

    mean = images[25:].mean(axis=(0, 1), dtype=float)
    assert second["mean_signal"] == pytest.approx(mean)
    fit = second["mean_signal_fit"]
    assert (fit["amplitude"], fit["t1rho_ms"]) == pytest.approx(
        scipy_fit("mono", PAPER_TSL_MS, mean)[0], rel=1e-4
    )


def test_a_region_with_nothing_fitted_has_no_numbers():
    labels = np.array([[1, 2]])
    _, empty = fitted(simulate("mono", (1, 2))[0], mask=labels == 1, labels=labels).summary["regions"]
    assert (empty["counted"], empty["maps"]["t1rho_ms"]["mean"], empty["mean_signal"][0]) == (0, None, None)
    assert (empty["mean_signal_fit"]["t1rho_ms"], empty["mean_signal_fit"]["status"]) == (None, 1)


def test_complex_voxels_do_not_cancel_in_the_mean_signal():
    images = np.exp(-PAPER_TSL_MS / 30) * np.array([[[1], [-1], [1j]]])
    (region,) = fitted(images, labels=np.ones((1, 3), bool)).summary["regions"]
    assert region["mean_signal"] == pytest.approx(np.exp(-PAPER_TSL_MS / 30))


def test_valid_ms_without_labels_summarises_the_mask():
    images = np.exp(-PAPER_TSL_MS / np.array([[[20.0], [40], [200], [60]]]))
    (region,) = fitted(images, mask=[[1, 1, 1, 0]], valid_ms=(0, 100)).summary["regions"]
    assert region["maps"]["t1rho_ms"]["mean"] == pytest.approx(30, rel=1e-4)


@pytest.mark.parametrize(("skip", "dropped"), [("first", [2]), ("16", [0]), ("0.6, 6", [1, 4]), (36, [5])])
def test_skip_is_the_fit_without_those_images(skip, dropped):
    tsl_ms = np.array([16, 0.6, 0.05, 1.6, 6, 36])
    images, _ = simulate("mono", (9, 9), tsl_ms)
    expected = fitted(np.delete(images, dropped, -1), np.delete(tsl_ms, dropped))
    images[..., dropped] = np.nan
    result = fitted(images, tsl_ms, skip=skip)
    np.testing.assert_array_equal(result.maps["t1rho_ms"], expected.maps["t1rho_ms"])
    assert result.summary["tsl_ms"] == expected.summary["tsl_ms"]


@pytest.mark.parametrize(
    ("model", "tsl_ms", "options", "words"),
    [
        ("biexp", [10, 20, 30, 45, 60, 80], {"bounds": "paper"}, "cannot determine short_ms"),
        ("biexp", [0, 1, 5, 40], {}, "only 4 distinct times"),
        ("biexp", [0, 0.01, 0.02, 7.9, 30, 60], {}, "short_ms cannot be determined in a typical"),
        ("mono", KNEE_TSL_MS, {"bounds": "t1rho_ms=1:50"}, "t1rho_ms ends on its upper bound"),
        ("mono", [0, 0.3, 0.6, 1], {}, "t1rho_ms is undetermined"),
        ("mono", KNEE_TSL_MS, {"noise_sigma": 20}, "No tissue stands clear"),
    ],
)
def test_the_summary_says_what_the_data_cannot_give(model, tsl_ms, options, words):
    warnings = fitted(simulate(model, (40, 40), tsl_ms)[0], tsl_ms, model=model, **options).summary[
        "warnings"
    ]
    assert any(words in warning for warning in warnings), warnings


@pytest.mark.parametrize("model", ["mono", "stretched", "biexp"])
def test_a_sound_protocol_gets_no_warning(model):
    assert fitted(simulate(model, (60, 60))[0], model=model).summary["warnings"] == []


def test_a_noise_level_given_as_a_fraction_is_warned_of():
    images = samples.knee((96, 96, 1)).images

    def doubts(noise_sigma):
        warnings = fitted(images, noise_sigma=noise_sigma).summary["warnings"]
        return [warning for warning in warnings if warning.startswith("noise_sigma")]

    assert float(doubts(0.02)[0].split("about ")[1].split(".")[0]) == pytest.approx(20, abs=1)
    assert doubts(5) and not doubts(20) and not doubts(12)


@pytest.mark.parametrize("model", ["mono", "stretched", "biexp"])
def test_a_network_that_is_far_from_least_squares_is_warned_of(model, monkeypatch):
    images = simulate(model, (64, 64))[0]

    def doubts():
        warnings = fitted(images, model=model, method="dl").summary["warnings"]
        return [warning for warning in warnings if "times that of least squares" in warning]

    def biased(starter, signals, sound=Starter.__call__):
        start = sound(starter, signals)
        start[0] += np.log(1.5)
        return start

    assert not doubts()
    monkeypatch.setattr(Starter, "__call__", biased)
    assert float(doubts()[0].split(" is ")[1].split()[0]) == pytest.approx(1.5, abs=0.1)
