"""Training the network that weighs neighbours, and serving a site's own."""

import numpy as np
import pytest
import torch

from scanside import fit_t1rho
from scanside.runtime.cards import read_card
from scanside.t1rho.neighbours import pooling
from scanside_train.cli import main
from scanside_train.neighbours import training
from scanside_train.neighbours.loss import judged, loss, pool, see, shape_error
from scanside_train.neighbours.network import HALO, OFFSETS, NeighbourNetwork
from scanside_train.neighbours.recipe import Recipe
from scanside_train.neighbours.scans import Scanner
from tests.t1rho.cartilage import TSL_MS, arcs

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def scans():
    return Scanner(0, CPU).scan(24, 9)


def test_the_noise_has_the_stated_level_and_correlation(scans):
    noise = (scans.noisy - scans.clean)[:, :2]
    np.testing.assert_allclose(noise.std((1, 2, 3)), 1, atol=0.1)
    for axis in (0, 1):
        measured = (noise * noise.roll(1, 2 + axis)).mean((1, 2, 3)) / noise.var((1, 2, 3))
        np.testing.assert_allclose(measured, scans.correlation[:, axis, 1], atol=0.05)
    assert scans.correlation[..., 1].min() < 0.01 < 0.6 < scans.correlation[..., 1].max()


def test_no_voxel_beyond_the_halo_changes_a_weight(scans):
    signals = scans.noisy[:1].clone().requires_grad_()
    outputs = NeighbourNetwork()(
        signals, torch.ones(1, 1, 64, 64), scans.correlation[:1, :, 1], scans.caution[:1]
    )
    torch.cat(outputs, 1)[..., 30:32, 30:32].sum().backward()
    seen, reach = signals.grad.abs().sum((0, 1)).nonzero(), HALO - max(OFFSETS)
    assert 30 - reach <= seen.min() < 22 < 39 < seen.max() <= 31 + reach


@torch.no_grad()
def test_training_judges_the_means_that_a_fit_would_use(scans):
    network, one = NeighbourNetwork(), scans.split(1)[1]
    *chosen, _ = network(one.noisy * one.shown, one.usable, one.correlation[..., 1], one.caution)
    signals, usable, offsets = one.noisy.transpose(0, 1).contiguous(), one.usable[0], OFFSETS
    means, between = (
        torch.empty_like(signals),
        pooling.correlation_between(offsets, one.correlation[0].numpy()),
    )
    arrays = [
        each.contiguous().numpy() for each in (means, torch.empty_like(usable), signals, usable, *chosen)
    ]
    pooling.pool(*arrays[:4], tuple(arrays[4:]), (0, 0), (0, 64, 0, 64), offsets, between, np.float32(1))
    served = judged(shape_error(means.transpose(0, 1), one.clean)[0], one)
    torch.testing.assert_close(pool(network, see(network, one), one).error, served, rtol=1e-3, atol=1e-3)


def test_training_lowers_the_loss_and_resumes_exactly(scans, tmp_path, monkeypatch):
    for name, value in {"_PATCHES_AT_ONCE": 4, "_STEPS_PER_CHECKPOINT": 4, "_WARM_UP_STEPS": 1}.items():
        monkeypatch.setattr(training, name, value)
    recipe, save = Recipe(steps=8, patches=1), training.save_checkpoint
    whole = training.train(recipe, tmp_path / "whole", CPU).network

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "save_checkpoint", save_and_stop)
        training.train(recipe, tmp_path / "parts", CPU)
    resumed = training.train(recipe, tmp_path / "parts", CPU).network
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    torch.manual_seed(0)
    with torch.no_grad():
        assert loss(whole, scans) < loss(NeighbourNetwork(), scans)


def test_a_sites_model_is_served_and_not_overwritten(tmp_path, site, capsys):
    words = ["neighbours", "--steps", "2", "--patches", "1", "-o", str(tmp_path)]
    assert main(words) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["t1rho-neighbours"]
    assert main(words) == 2
    assert "--force" in capsys.readouterr().err
    site(models=tmp_path)
    result = fit_t1rho(arcs(1).scan("mono", 20, 1), TSL_MS["mono"], method="rnls")
    assert read_card(tmp_path / "t1rho-neighbours").identity in result.summary["model"]
