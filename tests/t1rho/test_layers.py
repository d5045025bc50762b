"""Regions' names, their layers, and their maps in the results."""

import csv
import io

import nibabel
import numpy as np
import pytest

import scanside
from scanside.runtime.run import Run
from scanside.t1rho.layers import find_layers

TSL_MS = np.array([1, 10, 30, 60.0])
VOXEL_MM = (0.4, 0.6, 1.5)
BONE, CARTILAGE = 1, 2


def shell(voxel_mm=VOXEL_MM):
    """A ball of bone, 30 mm across, half capped by 2 to 4 mm of cartilage: labels, and depth from 0 to 1."""
    x, y, z = np.ix_(*(np.arange(-20, 20, step) for step in voxel_mm))
    radius = np.sqrt(x**2 + y**2 + z**2)
    depth = (radius - 15) / (3 + x / 15)
    return np.select([radius < 15, (depth < 1) & (y + z > 0)], [BONE, CARTILAGE]).astype(np.uint8), depth


def nifti(array):
    return nibabel.Nifti1Image(array.astype(np.float32), np.diag([*VOXEL_MM, 1]))


@pytest.fixture(scope="module")
def fitted():
    labels, depth = shell()
    t1rho_ms = np.where(labels == CARTILAGE, 30 + 30 * depth, 80)
    images = nifti(1000 * np.exp(-TSL_MS / t1rho_ms[..., None]))
    regions = {
        "labels": nifti(labels),
        "label_names": "1=femur, 2==cartilage, medial",
        "layers": 2,
        "bone": BONE,
    }
    return scanside.fit_t1rho(images, TSL_MS, labels > 0, motion="none", **regions), t1rho_ms


def test_each_layer_of_a_curved_shell_is_within_two_percent(fitted):
    (result, t1rho_ms), (labels, depth) = fitted, shell()
    assert [(region.label, region.layer) for region in result.regions] == [
        (1, None),
        (2, None),
        (2, "deep"),
        (2, "superficial"),
    ]
    for value, region, truth in zip((1, 2), result.regions[2:], (depth < 0.5, depth >= 0.5), strict=True):
        assert region.maps.t1rho_ms.mean == pytest.approx(
            t1rho_ms[truth & (labels == CARTILAGE)].mean(), rel=0.02
        )
        assert region.maps.t1rho_ms.mean == pytest.approx(result.t1rho_ms[result.layers == value].mean())
    np.testing.assert_array_equal(result.layers > 0, labels == CARTILAGE)


def test_names_and_label_maps_are_in_what_is_saved(fitted, tmp_path):
    result, _ = fitted
    rows = csv.DictReader(io.StringIO(b"".join(result.encode("csv").chunks).decode("utf-8-sig")))
    assert [(row["name"], row["layer"]) for row in rows][::2] == [
        ("femur", ""),
        ("'=cartilage, medial", "deep"),
    ]
    result.save(tmp_path / "maps")
    again = scanside.T1rhoResult.from_npz(b"".join(result.encode("npz").chunks))
    for name, file in (("labels", "regions"), ("layers", "layers")):
        np.testing.assert_array_equal(
            nibabel.load(tmp_path / f"maps/{file}.nii.gz").dataobj, getattr(result, name)
        )
        np.testing.assert_array_equal(getattr(again, name), getattr(result, name))
    np.testing.assert_array_equal(result.labels, shell()[0])


def test_a_table_leaves_out_the_same_outliers_as_the_summary():
    t1rho_ms = np.r_[np.linspace(38, 42, 30), 300].reshape(-1, 1, 1)
    given = {"labels": np.ones((31, 1)), "noise_sigma": 1, "motion": "none"}
    plain, for_table = (
        scanside.fit_t1rho(1000 * np.exp(-TSL_MS / t1rho_ms), TSL_MS, format=format, **given).regions
        for format in ("npz", "csv")
    )
    assert plain == for_table and plain[0].outliers == 1


@pytest.mark.parametrize("order", ["C", "F"])
def test_thick_cartilage_is_measured_from_its_own_bone_across_a_gap(order):
    # Bone, a gap, six voxels of cartilage, two of the other cartilage, the other bone; and far away, muscle.
    column = np.repeat([1, 0, 2, 4, 3, 0, 5], [3, 1, 6, 2, 3, 25, 2])
    labels = np.array(np.broadcast_to(column[:, None, None], (len(column), 6, 3)), order=order)
    layers, warnings = find_layers(labels, (1, 3), (0.5, 0.5, 2), Run())
    assert (layers == np.repeat([0, 1, 2, 1, 0], [4, 3, 4, 1, 30])[:, None, None]).all()
    assert warnings[0].startswith("Layers were not made for label 5:")


@pytest.mark.parametrize(
    "content",
    [
        "1=femur, 2 = tibial plateau;",
        '# ITK-SnAP\r\n    0     0    0    0        0  0  0    "Clear Label"\r\n  1 255 0 0 1 1 1 "femur"\r\n'
        '  2 0 255 0 0.5 1 1 "tibial plateau"\r\n',
        "\ufeffindex\tabbreviation\tname\n0\tBG\tbackground\n1\tF\tfemur\n2\tT\ttibial plateau\n",
    ],
)
def test_names_come_typed_or_in_a_file(content, tmp_path):
    (tmp_path / "names.txt").write_text(content, "utf-8", newline="")
    images, labels = np.tile(np.exp(-TSL_MS / 40), (3, 1, 1)), [[1], [2], [3]]
    for names in (tmp_path / "names.txt", content.lstrip("\ufeff"), {1: "femur", 2: "tibial plateau"}):
        result = scanside.fit_t1rho(images, TSL_MS, labels=labels, label_names=names, motion="none")
        assert [region.name for region in result.regions] == ["femur", "tibial plateau", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 2}, "bone: is needed"),
        ({"bone": 1}, "layers: must be 2"),
        ({"layers": 2, "bone": 7}, "bone: the labels have no region 7"),
        ({"layers": 2, "bone": 1, "labels": None}, "labels: is needed for layers"),
        ({"layers": 2, "bone": 1, "images": np.ones((2, 2, 1, 4))}, "layers: depth needs the voxels' size"),
        ({"label_names": "1=femur 2=tibia"}, "label_names: .* does not give one label its name"),
        ({"label_names": "missing.txt"}, "label_names: .* the path of an ITK-SNAP"),
        ({"label_names": "1=a,1=b"}, "label_names: names label 1 twice"),
    ],
)
def test_refusals(options, message):
    given = {"images": nifti(np.tile(np.exp(-TSL_MS / 40), (2, 2, 1, 1))), "labels": np.ones((2, 2, 1))}
    with pytest.raises(scanside.InputError, match=message):
        scanside.fit_t1rho(tsl_ms=TSL_MS, **given | options)
