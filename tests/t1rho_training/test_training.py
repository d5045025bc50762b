"""Training, resuming, and serving a site's own model."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
import torch

from scanside.errors import InputError, SetupError
from scanside.runtime.cards import CARD_FILE, SHIPPED_MODELS, read_card
from scanside.t1rho.models import TRAINED_MODELS
from scanside_train.cli import main
from scanside_train.t1rho.adaptive import AdaptiveLesson
from scanside_train.t1rho.paper import Design, PaperLesson
from scanside_train.t1rho.recipe import Recipe
from scanside_train.t1rho.reproduction.voxels import TISSUE, draw
from scanside_train.t1rho.training import epochs

SITE_TSL_MS = (0, 10, 30, 60)
MONO = TRAINED_MODELS["mono"]


@pytest.fixture(scope="module", params=["adaptive", "paper"])
def site_models(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    samples = {"adaptive": 400_000, "paper": 10_000}[request.param]
    words = f"t1rho mono --network {request.param} --tsl-ms 30,0,60,10 --bounds t1rho_ms=5:200 --noise 0.03"
    assert main([*words.split(), "--epochs", "2", "--samples", str(samples), "-o", str(folder)]) == 0
    return folder


def test_site_model_is_served_for_its_times_in_any_order(site_models, site):
    site(models=site_models)
    voxels = draw(MONO, (60, 0, 30, 10), TISSUE, 2000, seed=0)
    maps, _ = voxels.fit(method="dl", bounds="t1rho_ms=5:200")
    # A constant answer is 60% off on these voxels, and least squares 3%.
    assert voxels.errors(maps)["t1rho_ms"] < 10
    assert [path.name for path in site_models.iterdir()] == ["t1rho-mono"]
    assert "--tsl-ms 0.0,10.0,30.0,60.0" in read_card(site_models / "t1rho-mono").command


@pytest.mark.parametrize("tsl_ms", [(0, 10, 30, 70), (0, 10, 30), (0, 10, 30, 60, 60), (1, 10, 30, 60)])
def test_site_model_is_refused_for_other_times(site_models, site, tsl_ms):
    site(models=site_models)
    voxels = draw(MONO, tsl_ms, TISSUE, 32, seed=0)
    with pytest.raises(InputError, match=r"^tsl_ms: .* made for 0, 10, 30, 60 ms"):
        voxels.fit()
    assert voxels.errors(voxels.fit(method="nls")[0])["t1rho_ms"] < 10


def test_site_model_gives_no_final_answer_beyond_its_bounds(site_models, site):
    site(models=site_models)
    voxels = draw(MONO, SITE_TSL_MS, {"t1rho_ms": (1, 300)}, 500, seed=0)
    with pytest.raises(InputError, match=r"^bounds: .* within 5:200"):
        voxels.fit(method="dl")
    hybrid, nls = (voxels.errors(voxels.fit(method=method)[0]) for method in ("hybrid", "nls"))
    assert hybrid == pytest.approx(nls, rel=0.02)


def test_a_trained_model_is_not_overwritten(site_models, capsys):
    before = read_card(site_models / "t1rho-mono")
    assert main(["t1rho", "mono", "-o", str(site_models)]) == 2
    assert "--force" in capsys.readouterr().err
    assert read_card(site_models / "t1rho-mono") == before


def test_model_of_another_format_is_refused(tmp_path, site):
    card_file = shutil.copytree(SHIPPED_MODELS / "t1rho-mono", tmp_path / "t1rho-mono") / CARD_FILE
    card = json.loads(card_file.read_text())
    card["serves"]["format_version"] = 2
    card_file.write_text(json.dumps(card))
    site(models=tmp_path)
    with pytest.raises(SetupError, match="format_version"):
        draw(MONO, SITE_TSL_MS, TISSUE, 32, seed=0).fit()


@pytest.mark.parametrize("network", ["adaptive", "paper"])
def test_resuming_changes_no_bit(network, tmp_path):
    def lesson(seed=5):
        recipe = Recipe(model="stretched", network=network, epochs=3, samples=5000, seed=seed)
        return AdaptiveLesson(recipe) if network == "adaptive" else PaperLesson(recipe, Design(width=16))

    checkpoint = tmp_path / "run.checkpoint"
    list(islice(epochs(lesson(), checkpoint), 2))
    with pytest.raises(InputError, match="another seed"):
        next(epochs(lesson(seed=6), checkpoint))
    straight, resumed = lesson(), lesson()
    # Were the checkpoint ignored, training would start from these zeros.
    torch.nn.init.zeros_(next(resumed.network.parameters()))
    assert list(epochs(resumed, checkpoint)) == list(epochs(straight))
    torch.testing.assert_close(resumed.network.state_dict(), straight.network.state_dict(), rtol=0, atol=0)


def test_paper_network_is_the_published_one():
    lesson = PaperLesson(Recipe(model="biexp", network="paper", bounds="paper", samples=5000))
    blocks = list(lesson.network.blocks)
    assert [type(layer) for layer in blocks] == [torch.nn.Linear, torch.nn.ReLU, torch.nn.Dropout] * 7
    assert {(dense.out_features, drop.p) for dense, drop in zip(blocks[::3], blocks[2::3], strict=True)} == {
        (512, 0.1)
    }
    assert (type(lesson.optimiser()), lesson.learning_rate(0)) == (torch.optim.Adam, 1e-3)
    assert {batch.sigma.numel() for batch in lesson.batches(np.random.default_rng(0))} == {200}
    splits = (lesson.training, *lesson.validation, lesson.test)
    voxels = [set(map(tuple, split.signals[0].T.tolist())) for split in splits]
    assert [*map(len, voxels), len(set.union(*voxels))] == [4000, 500, 500, 5000]


def test_paper_loss_is_its_equation():
    lesson = PaperLesson(Recipe(network="paper", bounds="paper", samples=1000), Design(width=16))
    lesson.network.eval()
    batch = lesson.test
    amplitude, log_time = lesson.network.unknowns(batch.signals)[0].detach().numpy()
    true_amplitude, true_log_time = batch.truth[0].numpy()
    misfit = batch.signals[0].numpy() - amplitude * np.exp(-batch.tsl_ms[0].numpy() / np.exp(log_time))
    error = (amplitude - true_amplitude) ** 2 + ((log_time - true_log_time) / np.log(300)) ** 2
    assert lesson.loss(batch).item() == pytest.approx(np.mean(10 * (misfit**2).sum(0) + error), rel=1e-4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("t1rho --tsl-ms 0.001,0.01,0.06", "look like seconds"),
        ("t1rho biexp --tsl-ms 0,10,10,30", "3 distinct times"),
        ("t1rho --tsl-ms 0,-5,10", "tsl_ms"),
        ("t1rho --bounds beta=0.3:1", "bounds"),
        ("t1rho --noise 2", "noise"),
        ("t1rho --noise nan", "noise"),
        ("reproduce t1rho --tsl-ms 1,10", "--stack"),
        ("reproduce t1rho --stack absent.npz", "absent.npz"),
    ],
)
def test_bad_command_is_refused_before_any_work(words, cause, tmp_path, capsys):
    assert main([*words.split(), "-o", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
