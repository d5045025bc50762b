import csv
import json

import numpy as np
import pytest

from scanside import samples
from scanside.cli import main
from tests.servers import npy

TIMES = np.array([0.0, 10, 30, 60])


def series(t1rho_ms):
    return np.tile(1000 * np.exp(-TIMES / t1rho_ms), (6, 6, 2, 1))


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "study"
    (folder / "b.1" / "anat").mkdir(parents=True)
    np.save(folder / "=a.npy", series(40))
    np.save(folder / "=a_labels.npy", np.arange(72).reshape(6, 6, 2) < 10)
    np.save(folder / "b.1" / "anat" / "knee.npy", series(55))
    np.save(folder / "b.1" / "anat" / "knee_Labels.npy", np.arange(72).reshape(6, 6, 2) % 3)
    (folder / ".DS_Store").write_bytes(b"\0")
    return folder


def run(study, *more):
    output = study.parent / "out"
    code = main(["t1rho", str(study), "--cohort", "--tsl-ms", "0,10,30,60", "-o", str(output), *more])
    with (output / "cohort.csv").open(encoding="utf-8-sig") as table:
        return code, list(csv.DictReader(table))


def test_one_table_with_each_subjects_own_regions_and_a_bad_subject_reported(study, capsys):
    (study / "aa.npy").write_bytes((study / "=a.npy").read_bytes()[:200])
    code, rows = run(study)
    assert code == 2
    assert [(row["subject"], row["voxels"]) for row in rows] == [
        ("'=a", "10"),
        ("aa", ""),
        ("b.1", "24"),
        ("b.1", "24"),
    ]
    assert [float(rows[row]["t1rho_ms_median"]) for row in (0, 2)] == pytest.approx([40, 55], rel=1e-3)
    assert rows[1]["error"].startswith("images: ")
    assert "error: 'aa': images: " in capsys.readouterr().err
    assert np.load(study.parent / "out" / "b.1.npz")["t1rho_ms"] == pytest.approx(55, rel=1e-3)


@pytest.mark.parametrize(("format", "result"), [("npz", "{}.npz"), ("nifti", "{}.zip")])
def test_a_second_run_does_only_what_is_missing(study, format, result):
    _, first = run(study, "--format", format)
    done = study.parent / "out" / result.format("b.1")
    written = done.stat().st_mtime_ns
    np.savez(study / "c.npz", images=series(70), labels=np.ones((6, 6, 2)))
    code, second = run(study, "--format", format)
    assert (code, second[:3], done.stat().st_mtime_ns) == (0, first, written)
    assert float(second[3]["t1rho_ms_median"]) == pytest.approx(70, rel=1e-3)


def test_a_result_from_other_files_or_options_is_neither_reused_nor_overwritten(study):
    run(study)
    assert all("--force" in row["error"] for row in run(study, "--model", "stretched")[1])
    np.save(study / "=a.npy", series(20))
    assert ["--force" in row["error"] for row in run(study)[1]] == [True, False, False]
    assert np.nanmedian(np.load(study.parent / "out" / "=a.npz")["t1rho_ms"]) == pytest.approx(40, rel=1e-3)
    assert float(run(study, "--force")[1][0]["t1rho_ms_median"]) == pytest.approx(20, rel=1e-3)
    assert run(study)[0] == 0


def test_a_subjects_files_keep_their_numeric_order_and_notes_are_no_subjects(tmp_path):
    subject = tmp_path / "study" / "s1"
    (subject / "mask").mkdir(parents=True)
    for number, image in enumerate(np.moveaxis(series(40), -1, 0), 8):
        np.save(subject / f"scan{number}.npy", image[:2, :2])
    np.save(subject / "mask" / "drawn.npy", np.arange(8).reshape(2, 2, 2) < 3)
    for name in "README", "participants.tsv", "dataset_description.json", "labels.txt", "s1/roi_notes.md":
        (subject.parent / name).write_text("notes")
    code, (row,) = run(subject.parent)
    assert (code, row["voxels"]) == (0, "3")
    assert float(row["t1rho_ms_median"]) == pytest.approx(40, rel=1e-3)


def lay_out(folder, *names):
    """Scans that have 30 ms in the region and 80 ms around it; a name that starts with + is that region."""
    region = np.arange(72).reshape(6, 6, 2) < 10
    for name in names:
        path = folder / "study" / name.removeprefix("+")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, region if name[0] == "+" else np.where(region[..., None], series(30), series(80)))
    return folder / "study"


@pytest.mark.parametrize(
    "names",
    ["s1 +mask_s1", "s1 +s1_label", "s1 +s1-Seg", "s1/knee +s1/roi", "s1/knee +s1/masks/knee"],
)
def test_a_region_is_found_under_the_names_that_people_give_it(tmp_path, names):
    code, (row,) = run(lay_out(tmp_path, *names.split()))
    assert (code, row["subject"], row["voxels"]) == (0, "s1", "10")
    assert float(row["t1rho_ms_median"]) == pytest.approx(30, rel=1e-3)


@pytest.mark.parametrize(
    "names",
    [
        "s1_t1rho +s1_mask",
        "s1 +s1_cartilage_mask",
        "s1 +mask",
        "s1 +labels/s1",
        "s1/anat/knee +derivatives/s1/s1_mask",
        "s1 s2 +s2_mask",
    ],
)
def test_a_subject_that_misses_its_region_gets_no_figures_from_the_whole_image(tmp_path, names):
    code, rows = run(lay_out(tmp_path, *names.split()))
    assert code == 2
    assert any("is missing here" in row["error"] for row in rows)
    assert all(row["error"] or row["voxels"] == "10" for row in rows)


def test_a_mask_inside_only_some_subjects_files_fails_the_others(tmp_path):
    study = lay_out(tmp_path, "s1")
    assert run(study)[1][0]["region"] == "whole image"
    np.savez(study / "s2.npz", images=series(30), mask=np.ones((6, 6, 2)))
    code, rows = run(study)
    assert (code, rows[0]["error"][:21], rows[1]["region"]) == (2, "mask: is missing here", "mask")


def test_earlier_results_inside_the_study_are_no_subject_and_a_damaged_record_fails_only_its_own(tmp_path):
    study = lay_out(tmp_path, "s1", "s2")
    assert main(["t1rho", str(study), "--cohort", "--tsl-ms", "0,10,30,60", "-o", str(study / "first")]) == 0
    assert run(study)[0] == 0
    (tmp_path / "out" / ".scanside" / "s1.json").write_text("{")
    assert ["--force" in row["error"] for row in run(study)[1]] == [True, False]


def test_names_that_are_not_utf8_are_subjects_like_any_other(tmp_path, capsys):
    names = "M\udcfcller +M\udcfcller_mask M\udcf6ller/kn\udce9e +M\udcf6ller/mask Ren\udce9"
    study = lay_out(tmp_path / "\udce9tude", *names.split())
    (study / "Zo\udceb.npy").write_bytes(npy(series(40))[:200])
    for _ in range(2):  # The second run resumes.
        code, rows = run(study, "--json")
        assert (code, [row["subject"] for row in rows]) == (2, ["Möller", "Müller", "René", "Zoë"])
        assert [float(row["t1rho_ms_median"]) for row in rows[:2]] == pytest.approx([30, 30], rel=1e-3)
        assert "René_mask.nii" in rows[2]["error"] and "cut short" in rows[3]["error"]
        assert json.loads(capsys.readouterr().out)[1]["subject"] == "Müller"


def test_a_table_that_is_not_ours_is_kept(study):
    (study.parent / "out").mkdir()
    (study.parent / "out" / "cohort.csv").write_text("mine\nkept\n")
    assert run(study) == (2, [{"mine": "kept"}])


def test_shims_for_a_cohort_with_one_set_of_vops(tmp_path, capsys):
    (tmp_path / "heads").mkdir()
    for seed in range(2):
        head = samples.head((24, 24, 2), seed=seed)
        np.savez(tmp_path / "heads" / f"s{seed}.npz", b1=head.b1, mask=head.mask)
    (tmp_path / "heads" / "s0_weights.txt").write_text("1 0 " * 8 + "deg")
    vops = tmp_path / "heads" / "vops.npy"
    np.save(vops, np.ones((1, 8, 8)) + np.eye(8) + 0j)
    arguments = [tmp_path / "heads", "--cohort", "--vops", vops, "--json", "-o", tmp_path / "out"]
    assert main(["shim", *map(str, arguments)]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["subject"] for row in rows] == ["s0", "s1"]
    for row in rows:
        assert row["cov"] < 0.8 * row["baseline_cov"]
        assert row["sar_ratio"] <= 1
        assert (
            row["cov"]
            == json.loads((tmp_path / "out" / f"{row['subject']}.json").read_text())["overall"]["cov"]
        )
