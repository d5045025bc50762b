"""The maps of MAPSS, of several frequencies and of the offset model reach every format and the scanner."""

import csv
import json

import ismrmrd
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.io

import scanside
from scanside import samples
from tests.formats import scans
from tests.gateways.conftest import console, node, serving, spool  # noqa: F401
from tests.gateways.mrd_client import exchange, images_of, map_named
from tests.gateways.peers import T1RHO_RULE, named
from tests.servers import free_port
from tests.t1rho.protocols import CASES, MAPSS, noisy

FALLING = CASES["dispersion"][0], {"t1rho_100hz_ms": 46, "t1rho_300hz_ms": 40, "t1rho_500hz_ms": 34}
# The protocol, the truth, and one map's name, value, unit and title.
OUTPUTS = [
    (*CASES["mapss"], "t2_ms", 30, "ms", "T2 (ms)"),
    (*CASES["dispersion"], "t1rho_300hz_ms", 40, "ms", "at 300 Hz"),
    (*FALLING, "dispersion_per_s", 1000 / 46 - 1000 / 34, "/s", "at 100 Hz"),
    (CASES["offset"][0], {"t1rho_ms": 40, "offset": -30}, "offset", -30, "arbitrary", "Offset"),
]


def images_for(given, truth):
    return np.rint(noisy(given, truth, (12, 10, 3), sigma=1)).astype(np.int16)


def series_for(given, truth):
    elapsed = np.add(given["tsl_ms"], given.get("t2_prep_ms", 0)).tolist()
    return scans.one_series(images_for(given, truth), scans.affine_of(), elapsed, PixelRepresentation=1)


def median_of(datasets):
    mapped = ((each.pixel_array, each.RealWorldValueMappingSequence[0]) for each in datasets)
    return np.median([stored * to.RealWorldValueSlope + to.RealWorldValueIntercept for stored, to in mapped])


@pytest.mark.parametrize(
    ("given", "truth", "name", "value", "unit", "title"), OUTPUTS, ids=[o[2] for o in OUTPUTS]
)
def test_every_format_holds_the_map(given, truth, name, value, unit, title, tmp_path):
    source = scans.folder_of(scans.uploads(series_for(given, truth)), tmp_path / "scan")
    result = scanside.fit_t1rho(source, uncertainty=True, valid_ms="0:100", **given)
    for path in ("out.npz", "out.mat", "out.csv", "out.html", "nifti"):
        result.save(tmp_path / path)
    result.save(tmp_path / "dicom", format="dicom")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as table:
        (row,) = csv.DictReader(table)
    (image,) = (tmp_path / "nifti").glob(f"{name}.nii*")
    found = [
        np.load(tmp_path / "out.npz")[name],
        scipy.io.loadmat(tmp_path / "out.mat")[name],
        float(row[f"{name}_median"]),
        nibabel.load(image).get_fdata(),
        median_of(map(pydicom.dcmread, (tmp_path / "dicom" / name).iterdir())),
    ]
    assert [np.median(each) for each in found] == pytest.approx([value] * 5, rel=0.02)
    assert json.loads((tmp_path / f"nifti/{name}_se.json").read_text())["Units"] == unit
    assert title in (tmp_path / "out.html").read_text()

    plain = scanside.fit_t1rho(
        scans.folder_of(
            scans.uploads(scans.one_series(scans.decays()[0], scans.affine_of())), tmp_path / "plain"
        )
    )
    plain.save(tmp_path / "nifti", force=True)
    plain.save(tmp_path / "dicom", format="dicom", force=True)
    assert not [*tmp_path.glob(f"nifti/{name}*"), *tmp_path.glob(f"dicom/{name}*/*")]


def test_a_sites_rule_may_list_mapss(node, console, spool):  # noqa: F811
    console.listen()
    lists = ", ".join(f"{name} = {values}" for name, values in MAPSS.items())
    with node(rules=[f"{T1RHO_RULE}options = {{ {lists} }}\n"]):
        console.send(series_for(*CASES["mapss"]))
        spool.wait_until_empty()
    assert median_of(named(console.received, "t2_ms")) == pytest.approx(30, rel=0.02)


def test_an_mrd_config_may_list_frequencies(serving, tmp_path):  # noqa: F811
    (tmp_path / "site.toml").write_text(f"[mrd]\nport = {(port := free_port())}")
    given, truth = CASES["dispersion"]
    config = json.dumps({"parameters": {name: ",".join(map(str, values)) for name, values in given.items()}})
    with serving(tmp_path / "site.toml"):
        images, _ = exchange(port, [ismrmrd.ConfigText(config), *images_of(images_for(given, truth))])
    assert np.median(map_named(images, "t1rho_500hz_ms")) == pytest.approx(46, rel=0.02)


def test_a_still_mapss_knee_is_right_under_the_default_options():
    locks, preparations = MAPSS["tsl_ms"][:4], MAPSS["t2_prep_ms"][4:]
    # A T2 of 0.7 T1ρ in every tissue.
    knee = samples.knee((96, 96, 6), tsl_ms=(*locks, *np.divide(preparations, 0.7)))
    result = scanside.fit_t1rho(knee.images, **MAPSS)
    cartilage = knee.labels == 3
    assert np.mean(result.status[cartilage] == 0) > 0.98
    for found, share in ((result.t1rho_ms, 1), (result.t2_ms, 0.7)):
        assert np.median((found / knee.t1rho_ms)[cartilage]) == pytest.approx(share, rel=0.02)
    np.testing.assert_array_equal(result.images, knee.images)
    with pytest.raises(scanside.InputError, match="not one decay"):
        scanside.fit_t1rho(knee.images, np.add(*MAPSS.values()))
