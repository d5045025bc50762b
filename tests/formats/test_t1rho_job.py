"""The T1ρ job's result, its formats, and saving."""

import copy
import csv
import io
import json
import os
import subprocess
import sys
import zipfile

import nibabel
import numpy as np
import pytest
from scipy.io import loadmat

from scanside import T1rhoResult
from scanside.formats.files.spreadsheet import write_csv
from scanside.formats.t1rho.label_names import parse_label_names
from tests.formats.reading import fit, refused
from tests.formats.scans import (
    TSL_MS,
    affine_of,
    decays,
    folder_of,
    nifti,
    one_series,
    sidecar,
    uploads,
    zipped,
)

IMAGES, TRUTH = decays()
LABELS = (np.arange(600).reshape(12, 10, 5) % 3).astype(np.uint8)


@pytest.fixture(scope="module")
def result():
    return fit(nifti(IMAGES, affine_of()), TSL_MS, labels=LABELS, spin_lock_hz=500, time_axis=3)


def content_of(encoded):
    return b"".join(encoded.chunks)


def rows_of(encoded):
    return list(csv.DictReader(io.StringIO(content_of(encoded).decode("utf-8-sig"))))


def test_fields_read_as_attributes(result):
    np.testing.assert_allclose(result.t1rho_ms, TRUTH, rtol=2e-3)
    assert result.status_counts.converged == 600
    assert result.regions[1].maps.t1rho_ms.mean == pytest.approx(TRUTH[LABELS == 2].mean(), rel=1e-3)
    assert copy.deepcopy(result).summary == result.summary
    with pytest.raises(AttributeError):
        _ = result.beta


def test_an_npz_is_views_of_the_maps_and_rebuilds_the_result():
    result = fit(decays((64, 64, 5))[0], TSL_MS, with_images=True)
    encoded = result.encode()
    assert any(np.shares_memory(np.frombuffer(chunk, np.uint8), result.t1rho_ms) for chunk in encoded.chunks)
    assert zipfile.ZipFile(io.BytesIO(content_of(encoded))).testzip() is None
    rebuilt = T1rhoResult.from_npz(content_of(encoded))
    assert rebuilt.summary == result.summary
    np.testing.assert_equal((rebuilt.maps, rebuilt.images), (result.maps, result.images))


def test_every_format_holds_the_same_maps(result, tmp_path):
    for name in ("maps.mat", "maps.zip", "folder", "knee.NII.gz"):
        result.save(tmp_path / name)
    zipfile.ZipFile(tmp_path / "maps.zip").extractall(tmp_path / "unzipped")
    matlab = loadmat(tmp_path / "maps.mat")
    assert json.loads(matlab["summary"][0]) == result.summary
    for name, values in result.maps.items():
        np.testing.assert_array_equal(matlab[name], values)
        beside = "knee.NII.gz" if name == "t1rho_ms" else f"knee_{name}.NII.gz"
        for path in (f"unzipped/{name}.nii.gz", f"folder/{name}.nii.gz", beside):
            np.testing.assert_array_equal(nibabel.load(tmp_path / path).dataobj, values, strict=True)
    sidecar = json.loads((tmp_path / "knee.json").read_text())
    assert (sidecar["Units"], sidecar["SpinLockFrequency"]) == ("ms", 500)
    assert sidecar["SpinLockTime"] == [0.001, 0.01, 0.03, 0.06]


def test_a_large_map_is_one_valid_gzip_stream(tmp_path):
    result = fit(decays((128, 128, 20))[0], TSL_MS)
    result.save(tmp_path / "map.nii.gz")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "map.nii.gz").dataobj, result.t1rho_ms)


def test_csv_has_a_row_per_region(result):
    rows = rows_of(result.encode("CSV"))
    assert [(row["label"], row["status_counts_converged"]) for row in rows] == [("1", "200"), ("2", "200")]
    assert float(rows[0]["t1rho_ms_median"]) == pytest.approx(np.median(TRUTH[LABELS == 1]), rel=1e-3)
    assert rows_of(fit(IMAGES, TSL_MS, mask=LABELS == 1, format="csv").encode())[0]["counted"] == "200"
    assert rows_of(fit(IMAGES, TSL_MS, format="csv").encode())[0]["counted"] == "600"


def test_text_stays_text_in_a_spreadsheet():
    row = {"a": "=1+1", "b": " @SUM(1)", "c": -1.5, "d": None, "e": 'x,"y"\nz', "-f": "T1ρ"}
    expected = {"a": "'=1+1", "b": "' @SUM(1)", "c": "-1.5", "d": "", "e": 'x,"y"\nz', "'-f": "T1ρ"}
    assert rows_of(write_csv([row], "table.csv")) == [expected]


def test_nothing_is_overwritten_without_force(result, tmp_path):
    (tmp_path / "map.json").write_text("mine")
    refused("map.json' exists", result.save, tmp_path / "map.nii")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("map.json", "mine")]
    result.save(tmp_path / "map.json", force=True)
    assert json.loads((tmp_path / "map.json").read_text()) == result.summary
    refused("names no format", result.save, tmp_path / "map.tiff")
    refused("cannot be saved as .npz", result.save, tmp_path / "map.npz", format="mat")


@pytest.mark.parametrize("name", ["maps", "knee.nii"])
def test_force_leaves_no_map_of_the_result_that_it_replaces(name, result, tmp_path):
    def files(folder):
        return sorted(path.name for path in (tmp_path / folder).rglob("*.*"))

    fit(IMAGES, TSL_MS, model="stretched", uncertainty=True).save(tmp_path / "used" / name)
    for folder in "used", "fresh":
        result.save(tmp_path / folder / "knee_short_ms.nii")
        result.save(tmp_path / folder / name, force=True)
    assert files("used") == files("fresh")
    assert "knee_short_ms.nii" in files("used")


def test_force_never_takes_another_images_sidecar(result, tmp_path):
    (tmp_path / "knee.nii").touch()
    (tmp_path / "knee.json").write_text("{}")
    refused("share its sidecar", result.save, tmp_path / "knee.nii.gz", force=True)
    assert (tmp_path / "knee.json").read_text() == "{}"


def test_a_result_saved_beside_its_images_is_not_read_as_one(result, tmp_path):
    nibabel.save(nibabel.Nifti1Image(IMAGES, affine_of()), tmp_path / "knee.nii")
    result.save(tmp_path / "t1rho.nii.gz")
    np.testing.assert_allclose(fit(tmp_path, TSL_MS).t1rho_ms, TRUTH, rtol=2e-3)


def test_two_subjects_are_not_averaged_as_repeats(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, images=IMAGES, tsl_ms=TSL_MS)
    refused("may be 2 scans", fit, tmp_path)
    np.testing.assert_allclose(fit(tmp_path, [*TSL_MS, *TSL_MS]).t1rho_ms, TRUTH, rtol=2e-3)


def test_a_mask_beside_the_only_stack_is_not_taken_for_images(tmp_path):
    np.savez(tmp_path / "scan.npz", data=IMAGES[:, :, :4], roi=LABELS[:, :, :4])
    np.testing.assert_allclose(fit(tmp_path / "scan.npz", TSL_MS).t1rho_ms, TRUTH[:, :, :4], rtol=2e-3)


def test_typed_times_may_carry_their_unit_and_a_lost_file_is_named_as_such():
    assert fit(IMAGES, " ".join(f"{time}ms" for time in TSL_MS)).tsl_ms.tolist() == list(TSL_MS)
    refused("nor a file that exists", fit, IMAGES, "times.txt")
    refused("no order", fit, IMAGES, set(TSL_MS))


@pytest.mark.parametrize("name", ["map.npz", "map.nii", "folder"])
def test_a_failed_save_leaves_nothing(name, result, tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full_disk)
    monkeypatch.setattr(os, "rename", full_disk)
    refused("No space left", result.save, tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_a_format_that_is_not_used_is_not_imported(tmp_path):
    np.save(tmp_path / "in.npy", IMAGES)
    script = (
        "import sys, scanside; scanside.fit_t1rho('in.npy', '1 10 30 60', method='nls', "
        "motion='none').save('out.npz');"
        "print(*{'nibabel', 'pydicom', 'h5py', 'scipy.io', 'matplotlib'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tsl_ms": None}, "tsl_ms: .*unknown"),
        ({"tsl_ms": [1, 10, 30]}, "tsl_ms: has 3 times"),
        ({"tsl_ms": np.array(TSL_MS) / 1e3}, "seconds"),
        ({"tsl_ms": "1, 10, nan, 60"}, "tsl_ms: is NaN"),
        ({"tsl_ms": [1, 10, 30, np.inf]}, "tsl_ms: "),
        ({"tsl_ms": np.ones((2, 2))}, "tsl_ms: "),
        ({"images": IMAGES[:0]}, "images: is empty"),
        ({"images": IMAGES.astype(str)}, "images: does not hold numbers"),
        ({"images": [[1, 2], [3]]}, "images: is neither"),
        ({"time_axis": 3, "images": IMAGES[0]}, "time_axis: "),
        ({"tsl_unit": "s"}, "tsl_unit: "),
        ({"skip": TSL_MS}, "skip|tsl_ms"),
    ],
)
def test_bad_requests_name_their_fault(arguments, message):
    refused(message, fit, **{"images": IMAGES, "tsl_ms": TSL_MS} | arguments)


@pytest.mark.parametrize("name", ["knee.nii", "knee.json", "labels.npz", "times.csv", "link.npz", "maps.nii"])
def test_force_never_replaces_an_input(name, tmp_path):
    folder_of([nifti(IMAGES, affine_of(), "knee.nii"), sidecar("knee.json")], tmp_path / "subject")
    folder = tmp_path / "subject"
    labels, mask, times = (tmp_path / each for each in ("labels.npz", "maps_status.nii", "times.csv"))
    np.savez(labels, LABELS)
    mask.write_bytes(nifti(LABELS, affine_of()).content)
    times.write_text("1,10,30,60")
    (tmp_path / "link.npz").symlink_to(labels)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    result = fit(folder, times, labels=labels, mask=mask)
    refused("one of the inputs", result.save, (folder if "knee" in name else tmp_path) / name, force=True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_force_replaces_an_earlier_result_among_the_inputs_but_not_their_archive(tmp_path):
    folder_of([zipped(uploads(one_series(IMAGES, affine_of())))], tmp_path)
    for _ in range(2):
        result = fit(tmp_path)
        result.save(tmp_path / "maps.zip", format="dicom", force=True)
    refused("one of the inputs", result.save, tmp_path / "files.zip", force=True)


def test_a_folder_may_have_a_point_in_its_name(result, tmp_path):
    result.save(f"{tmp_path}/results.v2/")
    result.save(tmp_path / "results.v2", force=True)
    assert (tmp_path / "results.v2" / "t1rho_ms.nii.gz").exists()


@pytest.mark.parametrize(
    "text",
    ["INDEX\tNAME\n2\tfemur, deep", 'index ,"name",color\n2,"femur, deep",red', "name;index\nfemur, deep;2"],
)
def test_a_table_of_label_names_is_read_however_a_spreadsheet_saved_it(text):
    assert parse_label_names(text) == {2: "femur, deep"}
