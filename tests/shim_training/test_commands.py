"""`scanside-train` for shims, on a site's folder and on simulated subjects."""

import json
import re
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch

from scanside import design_shim
from scanside.errors import InputError
from scanside.runtime.cards import read_card
from scanside.shim.network.paper import PLANES, common_view, side_by_side
from scanside.shim.network.proposer import proposer
from scanside_train.cli import main
from scanside_train.shim import paper, staged_training
from scanside_train.shim.reproduction.statistics import paired_test
from scanside_train.shim.simulator.cohorts import one_coil_cohort
from scanside_train.shim.staged import StagedNetwork
from scanside_train.shim.subjects import read_subjects, split_subjects
from scanside_train.shim.universal import universal_shim


@pytest.fixture(scope="module")
def heads():
    """Thinned to every fourth slice."""
    cohort = one_coil_cohort(4, seed=7, device=torch.device("cpu"), cells=200)
    return [replace(head, b1=head.b1[:, :, 5:-4:4], mask=head.mask[:, :, 5:-4:4]) for head in cohort]


@pytest.fixture
def folder(heads, tmp_path):
    """Three subjects as one file each, and one as a subfolder."""
    folder = tmp_path / "private-study"
    (folder / "d").mkdir(parents=True)
    for name, head in zip("abc", heads, strict=False):
        np.savez(folder / f"{name}.npz", b1=head.b1, mask=head.mask)
    for name, image in (("b1.nii", heads[3].b1), ("brain_mask.nii", heads[3].mask.astype(np.uint8))):
        nibabel.save(nibabel.Nifti1Image(image, np.diag([4.0, 4, 16, 1])), folder / "d" / name)
    return folder


def run(*words):
    return main([str(word) for word in words])


def test_a_folder_is_read_by_subject(folder, heads):
    subjects = read_subjects(folder, voxel_mm=3)
    assert [subject.voxel_mm[0] for subject in subjects] == [3, 3, 3, 4]
    for subject, head in zip(subjects, heads, strict=True):
        np.testing.assert_array_equal(subject.b1, head.b1)
        np.testing.assert_array_equal(subject.mask, head.mask)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (lambda head: {"b1": head.b1[..., :4], "mask": head.mask}, "Give the maps of one coil"),
        (lambda head: {"b1": head.b1, "mask": head.mask}, "a and e hold the same maps"),
        (lambda head: {"b1": np.abs(head.b1)}, "data: e is not one subject's maps"),
    ],
)
def test_a_stray_subject_is_refused_by_name(folder, heads, arrays, cause):
    np.savez(folder / "e.npz", **arrays(heads[0]))
    with pytest.raises(InputError, match=cause):
        read_subjects(folder)


def test_no_body_falls_on_both_sides_of_the_split(heads):
    split = split_subjects([replace(heads[0], name=str(index // 4)) for index in range(80)], seed=1)
    names = [{subject.name for subject in part} for part in split]
    assert [len(part) for part in names] == [16, 2, 2]
    assert len(set.union(*names)) == 20


def test_training_learns_and_an_interrupted_run_ends_as_a_whole_one(heads, tmp_path, monkeypatch):
    monkeypatch.setattr(staged_training, "_STEPS_PER_CHECK", 4)

    def train(checkpoint):
        torch.manual_seed(0)
        network = StagedNetwork()
        staged_training.train_staged(network, split_subjects(heads, 0), 8, 4e-3, 0, tmp_path / checkpoint, {})
        return torch.nn.utils.parameters_to_vector(network.parameters())

    def save_and_stop(*arguments, save=staged_training.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    whole = train("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staged_training, "save_checkpoint", save_and_stop)
        train("interrupted")
    assert torch.equal(train("interrupted"), whole)
    torch.manual_seed(0)
    # Only weights that beat the first ones on the validation subject replace them.
    assert not torch.equal(whole, torch.nn.utils.parameters_to_vector(StagedNetwork().parameters()))


def test_a_fine_tuned_model_serves_its_coil_alone(folder, heads, tmp_path, site, capsys):
    models = tmp_path / "models"
    assert run("shim", "--data", folder, "--steps", 3, "-o", models) == 0
    card = read_card(models / "shim-8ch")
    assert "private-study" not in card.model_dump_json()
    assert card.error["cov_cnn"] == pytest.approx(card.error["cov_shipped"], rel=0.05)
    assert card.error["cov_cnn"] < card.error["cov_baseline"]
    assert run("shim", "--data", folder, "-o", models) == 2
    assert "--force" in capsys.readouterr().err
    site(models=models)
    assert design_shim(heads[0].b1, heads[0].mask).model == card.identity
    assert design_shim(heads[0].b1[..., :6], heads[0].mask).model.startswith("shim-any@")


def test_the_papers_networks_are_served_as_they_were_trained(folder, heads, tmp_path, site):
    recipe = ["--network", "paper", "--data", folder, "--voxel-mm", 4, "--epochs", 1]
    assert run("shim", *recipe, "-o", tmp_path / "models") == 0
    site(models=tmp_path / "models")
    training = split_subjects(read_subjects(folder, 4), 0).training
    preprocessing = paper.Preprocessing.of(training)
    subjects = [preprocessing.apply(subject) for subject in training]
    for variant in PLANES:
        samples = paper.samples_of(subjects, variant, preprocessing.scale)
        network = paper.train_paper(variant, samples, preprocessing, 1, 0, tmp_path / f"{variant}.pt", {})
        trained = network.weights(samples[0]).detach().numpy()
        head, region = training[0], paper.regions_of(subjects[0], variant)[0]
        served = proposer(8).propose(head.b1, head.mask, [region], head.baseline)[0, 0]
        np.testing.assert_allclose(served, trained / np.linalg.norm(trained), atol=1e-5)
        for shim in design_shim(head.b1, head.mask, method="cnn", mode=variant).shims:
            assert shim.metrics.cov <= shim.baseline.cov + 1e-12


def test_the_papers_network_has_the_published_layers_and_learns(heads, tmp_path):
    preprocessing = paper.Preprocessing.of(heads)
    samples = paper.samples_of([preprocessing.apply(heads[0])], "slice", preprocessing.scale)[3:4]
    assert samples[0].maps.shape == (1, 2, 1, 312, 44)
    network = paper.train_paper("slice", samples, preprocessing, 400, 0, tmp_path / "checkpoint", {})
    shapes = [tuple(weights.shape) for weights in network.parameters() if weights.ndim > 1]
    assert shapes == [(6, 2, 5, 5), (16, 6, 5, 5), (120, 9600), (84, 120), (16, 84)]
    assert network.rmse_deg(samples[0]) < 0.3 * paper.TARGET_DEG


def test_the_common_view_puts_each_voxel_at_its_place_in_millimetres():
    x_mm, y_mm = np.meshgrid(2.5 * (np.arange(96) - 47.5), 3.0 * (np.arange(70) - 34.5), indexing="ij")
    b1 = (x_mm + 1j * y_mm)[..., None, None] * [1, 2]
    maps, mask = common_view(b1, (np.abs(x_mm) < 50)[..., None], (2.5, 3.0))
    assert mask.sum() == 25 * 44
    image = side_by_side(maps)[0, :, 0]
    np.testing.assert_allclose(image[0, 8:31, 5], 4 * np.arange(-11, 12), atol=1e-3)
    np.testing.assert_allclose(image[1, 39 + 19], 2 * 4 * (np.arange(44) - 21.5), atol=1e-3)


def test_a_universal_shim_helps_an_unseen_subject_within_the_limit(folder, heads, tmp_path, capsys):
    unseen = heads[3]
    (folder / "d").rename(tmp_path / "unseen")
    assert run("universal", "--data", folder, "--max-power-ratio", 1.5, "-o", tmp_path / "shim.txt") == 0
    printed = dict(re.findall(r"^(\S.*?) +(0\.\d+)$", capsys.readouterr().out, re.MULTILINE))
    assert float(printed["subject's own"]) < float(printed["universal"]) < float(printed["baseline"])
    shim = design_shim(unseen.b1, unseen.mask, weights=tmp_path / "shim.txt").shims[0]
    assert shim.metrics.cov < shim.baseline.cov
    assert shim.metrics.power_ratio < 1.6


def test_a_universal_shim_that_helps_no_unseen_subject_is_warned_of(folder, tmp_path, capsys, monkeypatch):
    covs = {"baseline": 0.4, "universal": 0.5}
    monkeypatch.setattr("scanside_train.shim.universal.cross_validate", lambda *_: covs)
    assert run("universal", "--data", folder, "-o", tmp_path / "shim.txt") == 0
    assert "no better than the baseline" in capsys.readouterr().out


def test_a_universal_shim_follows_the_scanners_convention(heads, site):
    plain = universal_shim(heads, None, {}).weights[0]
    site(conjugate_weights=True, channel_order="8,7,6,5,4,3,2,1")
    np.testing.assert_allclose(universal_shim(heads, None, {}).weights[0], plain[::-1].conj(), atol=1e-3)


def test_the_test_of_a_difference_follows_the_samples_shape():
    rng = np.random.default_rng(0)
    normal, skewed = rng.normal(size=200), rng.lognormal(0, 1.5, 200)
    assert re.fullmatch(r"P = \S+e-\d+ \(t-test\)", paired_test(normal, normal + rng.normal(0.5, 0.5, 200)))
    assert paired_test(skewed, skewed[::-1]) == "P = 1 (Wilcoxon)"


def test_the_quick_reproduction_reports_what_it_measured(folder, tmp_path):
    output = tmp_path / "paper"
    assert run("reproduce", "shim", "--quick", "--data", folder, "--voxel-mm", 4, "-o", output) == 0
    report = (output / "report.md").read_text(encoding="utf-8")
    assert "A site's maps of 4 subjects" in report
    pictures = re.findall(r"\]\((\S+\.png)\)", report)
    assert len(pictures) == 6
    assert all((output / picture).stat().st_size > 5000 for picture in pictures)
    samples = json.loads((output / "samples.json").read_text())
    mls = [sample for sample in samples if (sample["variant"], sample["method"]) == ("slice", "MLS")]
    assert f"| MLS | {np.mean([sample['rmse_deg'] for sample in mls]):.3f} ±" in report
    for sample in mls:
        # The least RMSE that a field of that CoV can have.
        assert sample["rmse_deg"] == pytest.approx(5.7 * sample["cov"] / np.hypot(1, sample["cov"]), rel=1e-3)
