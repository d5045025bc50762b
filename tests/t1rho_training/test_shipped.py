"""The shipped networks, as the service runs them."""

import shlex

import numpy as np
import pytest

from scanside.runtime.networks import load_network
from scanside.samples import PAPER_TSL_MS
from scanside.t1rho.models import TRAINED_MODELS
from scanside.t1rho.network import parameter_bounds, starter
from scanside.t1rho.options import T1rhoOptions
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.reproduction.voxels import TISSUE, draw

every_model = pytest.mark.parametrize("model", TRAINED_MODELS.values(), ids=TRAINED_MODELS)


def normalised(signals):
    return np.ascontiguousarray(signals / np.abs(signals).max(0), np.float32)


@every_model
@pytest.mark.parametrize("bounds", [None, "paper"])
@pytest.mark.parametrize("population", ["tissue", "the paper's bounds"])
def test_error_is_close_to_that_of_converged_least_squares(model, bounds, population):
    ranges = TISSUE if population == "tissue" else T1rhoOptions(bounds="paper").bounds_for(model)
    voxels = draw(model, PAPER_TSL_MS, ranges, 20_000, seed=11)
    nls, hybrid, dl = (
        voxels.errors(voxels.fit(method=method, preset="relaxed", bounds=bounds)[0])
        for method in ("nls", "hybrid", "dl")
    )
    for name, error in nls.items():
        assert hybrid[name] == pytest.approx(error, rel=0.01), name
        assert dl[name] < 1.12 * error, name


@pytest.mark.parametrize(
    ("tsl_ms", "time_ms"),
    [
        ((0, 40), 45),
        ((60, 0, 10, 10, 30), 35),
        ((0.1, 0.5, 1, 2, 4), 3),
        (np.arange(1, 33) * 10, 80),
        (np.arange(1, 65) * 50, 1200),
    ],
)
def test_start_is_near_the_truth_on_any_list(tsl_ms, time_ms):
    times, mono = np.array(tsl_ms, float), TRAINED_MODELS["mono"]
    truth = time_ms * np.geomspace(0.5, 2, 32)
    start = starter(mono, times, mono.default_bounds)(normalised(np.exp(-times[:, None] / truth)))
    np.testing.assert_allclose(np.exp(start[0]), truth, rtol=0.05)


def test_own_bounds_steer_the_start():
    """A 12 ms component is the long one under the default bounds, and the short one under these."""
    biexp, times = TRAINED_MODELS["biexp"], np.array([0.0, 4, 8, 15, 25, 40, 70, 110, 160, 220])
    bounds = T1rhoOptions(model="biexp", bounds="short_ms=3:25,long_ms=40:1500").bounds_for(biexp)
    signal = 0.6 * np.exp(-times / 120) + 0.4 * np.exp(-times / 12)
    log_long, log_short, fraction = starter(biexp, times, bounds)(normalised(np.tile(signal[:, None], 16)))[
        :, 0
    ]
    assert (np.exp(log_long), np.exp(log_short), fraction) == pytest.approx((120, 12, 0.6), rel=0.15)


@every_model
def test_start_follows_the_order_and_the_unit_of_the_times(model):
    voxels = draw(model, PAPER_TSL_MS, TISSUE, 64, seed=1)
    signals, order = normalised(voxels.signals), [3, 0, 5, 1, 4, 2]
    is_time = np.array([[parameter.is_time] for parameter in model.parameters])
    slower = {p.name: (p.low * 7, p.high * 7) if p.is_time else (p.low, p.high) for p in model.parameters}
    plain = starter(model, voxels.tsl_ms, model.default_bounds)(signals)
    changed = starter(model, 7 * voxels.tsl_ms[order], slower)(signals[order])
    np.testing.assert_allclose(changed, plain + np.log(7) * is_time, atol=1e-3)


@every_model
def test_a_voxel_gets_the_same_bits_anywhere_in_a_tile(model):
    voxels = draw(model, PAPER_TSL_MS, TISSUE, 4096, seed=2)
    signals, start = normalised(voxels.signals), starter(model, voxels.tsl_ms, model.default_bounds)
    np.testing.assert_array_equal(start(signals[:, 77:109].copy()), start(signals)[:, 77:109])


@every_model
def test_noise_on_odd_lists_gives_starts_of_ordinary_size(model):
    random = np.random.default_rng(3)
    low, high = parameter_bounds(model, model.default_bounds)[..., None]
    for _ in range(200):
        count = random.integers(model.unknowns, 65)
        times = 10 ** random.uniform(-0.5, 4) * random.random(count) ** random.uniform(0.05, 8)
        start = starter(model, times, model.default_bounds)(normalised(random.normal(size=(count, 32))))
        assert np.isfinite(start).all()
        assert np.median(np.abs(start - start.clip(low, high))) < 10


@every_model
def test_card_gives_a_whole_command_and_the_true_error(model):
    card = load_network(f"t1rho-{model.name}").card
    words = shlex.split(card.command)[2:]
    recipe = Recipe.parse(
        (flag[2:].replace("-", "_"), value) for flag, value in zip(words[::2], words[1::2], strict=True)
    )
    assert (recipe.command, recipe.name, recipe.seed) == (card.command, card.name, card.seed)
    voxels = draw(model, recipe.main_tsl_ms, recipe.main_bounds, 40_000, seed=4)
    errors = voxels.errors(voxels.fit(method="dl", bounds=dict(recipe.main_bounds))[0])
    for name in recipe.main_bounds:
        assert errors[name] == pytest.approx(card.error[f"dl_mnad_percent_{name}"], rel=0.06)
