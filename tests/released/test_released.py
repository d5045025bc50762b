"""What users stored with release 0.1.0 opens whole. `make.py` says how these files were made."""

import csv
import json
import shutil

import numpy as np
import pytest

import scanside
from scanside import samples
from scanside.cli import main
from scanside.jobs.catalog import JOBS
from scanside.runtime.cards import read_card
from tests.released.make import COHORTS, HERE, RECIPE, copy_study

RESULTS = sorted(path.relative_to(HERE).as_posix() for path in HERE.glob("**/*.npz"))


def holds(now, then):
    """Whether `now` has every value of `then`. It may have gained fields."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def rows_of(folder):
    with (folder / "cohort.csv").open(encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_keeps_every_value_and_writes_every_format(name, tmp_path):
    job = JOBS[name.partition("/")[0]]
    result = job.from_npz((HERE / name).read_bytes())
    assert "ms on cpu" in job.describe(result.summary)
    assert result.plot().axes
    for suffix, formats in job.suffixes.items():
        # DICOM needs the source's headers, and a table needs regions.
        for format in set(formats) - {"dicom"} - (set() if result.summary.get("regions") else {"csv"}):
            path = tmp_path / f"{format}{len(suffix)}{suffix}"
            result.save(path, format=format)
            assert path.stat().st_size > 0

    with np.load(HERE / name) as then, np.load(tmp_path / "npz4.npz") as now:
        assert holds(json.loads(str(now["summary"])), json.loads(str(then["summary"])))
        for entry in set(then) - {"summary"}:
            np.testing.assert_array_equal(now[entry], then[entry], err_msg=entry)


@pytest.mark.parametrize("job", COHORTS)
def test_a_cohort_resumes_and_says_that_the_result_is_of_another_release(job, tmp_path):
    results = shutil.copytree(HERE / job / "results", tmp_path / "results")
    command = [job, str(copy_study(job, tmp_path)), "--cohort", "-o", str(results), *COHORTS[job]]
    assert main(command) == 0
    assert (results / "s01.npz").read_bytes() == (HERE / job / "results/s01.npz").read_bytes()
    for now, then in zip(rows_of(results), rows_of(HERE / job / "results"), strict=True):
        assert now["warnings"].startswith(then.pop("warnings")) and "another release" in now["warnings"]
        assert holds(now, then)
    assert main([*command, "--method", "mls" if job == "shim" else "nls"]) == 2


def test_one_table_never_mixes_releases(tmp_path):
    results, study = (
        shutil.copytree(HERE / "t1rho/results", tmp_path / "results"),
        copy_study("t1rho", tmp_path),
    )
    for file in list(study.iterdir()):
        shutil.copy(file, study / file.name.replace("s01", "s02"))
    command = ["t1rho", str(study), "--cohort", "-o", str(results), *COHORTS["t1rho"]]
    assert main(command) == 2
    assert {(row["subject"], "--force" in row["error"]) for row in rows_of(results)} == {
        ("s01", True),
        ("s02", False),
    }
    assert (results / "s01.npz").read_bytes() == (HERE / "t1rho/results/s01.npz").read_bytes()
    assert main([*command, "--force"]) == 0


def test_a_t1rho_model_gives_the_maps_that_it_gave(site):
    site(models=HERE / "models")
    then = scanside.T1rhoResult.from_npz((HERE / "t1rho/network.npz").read_bytes())
    tissue = np.isfinite(then.t1rho_ms)
    now = scanside.fit_t1rho(then.images, then.tsl_ms, tissue, method="dl", motion="none", noise="gaussian")
    assert now.model == then.model
    np.testing.assert_allclose(now.t1rho_ms, then.t1rho_ms, rtol=1e-4)


def test_a_shim_model_is_served_and_can_be_fine_tuned(site):
    from scanside_train.shim.staged_training import shipped_network

    site(models=HERE / "models")
    head = samples.head((24, 24, 2))
    result = scanside.design_shim(head.b1, head.mask, method="cnn", mode="slice")
    assert result.model == read_card(HERE / "models/shim-any").identity
    assert result.overall.cov < 0.8 * result.overall_baseline.cov
    assert any(weights.any() for weights in shipped_network().state_dict().values())


def test_training_resumes_from_a_checkpoint_and_ends_where_it_did(tmp_path):
    from scanside_train.t1rho.adaptive import AdaptiveLesson
    from scanside_train.t1rho.recipe import Recipe
    from scanside_train.t1rho.training import epochs

    lesson = AdaptiveLesson(Recipe(**RECIPE))
    for weights in lesson.network.parameters():  # Were the checkpoint ignored, it would train from these.
        weights.data.zero_()
    _, last = epochs(lesson, shutil.copyfile(HERE / "t1rho-mono.checkpoint", tmp_path / "checkpoint"))
    then = read_card(HERE / "models/t1rho-mono").error["validation_loss"]
    assert last.validation == pytest.approx(then, rel=1e-3)
