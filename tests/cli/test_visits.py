"""A BIDS tree with two visits, from its files to the change table and the page."""

import csv
import json
import re

import nibabel
import numpy as np
import pytest

from scanside.cli import main
from scanside.cli.subjects import find_subjects
from scanside.jobs.t1rho import T1RHO

TSL_MS = np.array([1, 10, 30, 60])
LABELS = np.pad(np.kron(np.arange(1, 5).reshape(2, 2, 1), np.ones((8, 8, 2))), [(4, 4), (4, 4), (0, 0)])


def save(path, array, **sidecar):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array.astype(np.float32), np.eye(4)), path)
    if sidecar:
        path.with_suffix(".json").write_text(json.dumps(sidecar))


def visit(root, subject, session, t1rho_ms, rng, **labels_sidecar):
    place, name = f"sub-{subject}/ses-{session}/anat", f"sub-{subject}_ses-{session}"
    signal = (
        1000 * (LABELS > 0)[..., None] * np.exp(-TSL_MS / np.array([1, *t1rho_ms])[LABELS.astype(int), None])
    )
    images = np.hypot(signal + 25 * rng.standard_normal(signal.shape), 25 * rng.standard_normal(signal.shape))
    save(root / place / f"{name}_T1rho.nii", images, SpinLockTime=(TSL_MS / 1e3).tolist())
    save(root / place / f"{name}_T1w.nii", images[..., 0], EchoTime=0.003)
    save(root / "derivatives/seg" / place / f"{name}_dseg.nii", LABELS, **labels_sidecar)


def rows_of(path):
    with path.open(encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Ten subjects. A region of sub-3 rises by 20%, sub-5 is unlike the rest, and one scan is cut short."""
    root, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    for subject in range(1, 11):
        t1rho_ms = rng.uniform(37, 43, 4) * (2 if subject == 5 else 1)
        visit(root, subject, "pre", t1rho_ms, rng)
        visit(root, subject, "post", t1rho_ms * [1, 1.2 if subject == 3 else 1, 1, 1], rng)
    cut = root / "sub-7/ses-post/anat/sub-7_ses-post_T1rho.nii"
    cut.write_bytes(cut.read_bytes()[:999])
    (root / "derivatives/seg/dseg.tsv").write_text("index\tname\n2\t<b>tibia\n")
    (root / "code").mkdir()
    (root / "code/fit.sh").touch()
    assert (
        main(["t1rho", str(root), "--cohort", "--motion", "none", "-o", str(root / "derivatives/maps")]) == 2
    )
    return root / "derivatives/maps"


def test_each_session_has_its_rows_and_its_file(results):
    rows = rows_of(results / "cohort.csv")
    assert [(row["subject"], row["session"]) for row in rows if row["error"]] == [("sub-7", "ses-post")]
    assert len(rows) == 19 * 4 + 1
    assert {row["name"] for row in rows if row["label"] == "2"} == {"<b>tibia"}
    assert (results / "sub-10_ses-pre.npz").is_file()


def test_the_planted_change_is_found_and_intervals_cover_the_truth(results):
    rows = rows_of(results / "changes.csv")
    assert {(row["from_session"], row["to_session"]) for row in rows} == {("ses-pre", "ses-post")}
    (found,) = (row for row in rows if row["changed"] == "True")
    assert (found["subject"], found["label"]) == ("sub-3", "2")
    assert float(found["change_low_percent"]) < 20 < float(found["change_high_percent"])
    # In standard errors, the other 35 changes are those of chance: neither too large nor too small.
    ends = np.array(
        [[row["change_low_percent"], row["change_high_percent"]] for row in rows if row is not found], float
    )
    scores = 1.96 * ends.sum(axis=1) / np.ptp(ends, axis=1)
    assert len(scores) == 35 and 0.7 < scores.std() < 1.3


def test_on_the_page_the_bad_scans_come_first(results):
    page = (results / "cohort.html").read_text("utf-8")
    assert re.findall(r"(sub-\d+_ses-\w+)</th>", page)[:3] == [
        "sub-7_ses-post",
        "sub-5_ses-post",
        "sub-5_ses-pre",
    ]
    assert "1 failed" in page and "2 with a figure far" in page
    assert "&lt;b&gt;tibia" in page and "<b>tibia" not in page


def test_the_scan_that_a_label_files_sidecar_names_is_its_anatomy(tmp_path):
    rng = np.random.default_rng(0)
    visit(tmp_path, 1, 1, [40] * 4, rng, Sources=["bids:raw:sub-1/ses-1/anat/sub-1_ses-1_T1w.nii"])
    visit(tmp_path, 1, 2, [40] * 4, rng, Sources=["bids:raw:sub-1/ses-2/anat/sub-1_ses-2_T1rho.nii"])
    visit(tmp_path, 1, 3, [40] * 4, rng)
    save(tmp_path / "sub-1/ses-3/anat/dess_anatomy.nii", LABELS)
    found = find_subjects(T1RHO, tmp_path, [])
    anatomies = [[path.name for path in parts.get("anatomy", [])] for parts in found.values()]
    assert anatomies == [["sub-1_ses-1_T1w.nii"], [], ["dess_anatomy.nii"]]
