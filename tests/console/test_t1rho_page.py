import csv
import io
import itertools
import json
import zipfile

import numpy as np
import pydicom
import pytest
from PIL import Image
from playwright.sync_api import expect

import scanside
from scanside.report.colours import table
from tests.console import scenes
from tests.console.scenes import KNEE

pytestmark = pytest.mark.external


def value(text):
    return float(text.replace(",", ""))


def click_voxel(console, across, down):
    console.page.mouse.click(*console.point(across, down))
    return tuple(map(int, console.card("Voxel").locator("p").first.inner_text().split("·")[0].split(",")))


def colour_at(console, across, down):
    picture = Image.open(io.BytesIO(console.page.screenshot())).convert("RGB")
    return picture.getpixel(console.point(across, down))


def assert_voxel(console, result, voxel, titles):
    rows = console.rows("Voxel")
    for title, name in titles.items():
        expected = [result.maps[name][voxel], result.maps[f"{name}_se"][voxel]]
        assert list(map(value, rows[title])) == pytest.approx(expected, rel=5e-4)
    points = [text.split(", ") for text in console.card("Voxel").locator("circle title").all_text_contents()]
    signal = result.images[voxel]
    if "phase_deg" in result.maps:
        signal = (signal * np.exp(-1j * np.radians(result.phase_deg[voxel]))).real
    np.testing.assert_allclose(np.array(points, float), np.column_stack([result.tsl_ms, signal]), rtol=5e-4)


def fitted(open_console, path, **arrays):
    np.savez(path / "scan.npz", **arrays)
    console = open_console("t1rho")
    console.drop(path / "scan.npz")
    return console


def test_the_measured_knee_from_the_drop_to_every_download(open_console, measured):
    scan = measured / "t1rho/knee/dicom.zip"
    console = open_console("t1rho")
    console.drop(scan)
    expect(console.main.locator(".recognised")).to_contain_text("Times in the scan: 1, 10, 30, 60 ms")
    console.run()
    result = scanside.fit_t1rho(scan, uncertainty=True)
    assert console.main.locator(".pane b").all_inner_texts() == list("APSI")
    console.assert_warns_of(result.warnings)
    assert [value(count) for (count,) in console.rows("Voxels by status").values()] == [
        *result.status_counts.values()
    ]
    voxel = click_voxel(console, -0.1, -0.3)
    assert result.status[voxel] == 0
    assert_voxel(console, result, voxel, {"T1ρ (ms)": "t1rho_ms", "Amplitude": "amplitude"})

    console.draw((-0.125, 0.125), (0.125, 0.125), (0.125, 0.1875), (-0.125, 0.1875))
    labels = np.zeros(result.status.shape, np.uint8)
    labels[192:320, 320:352, 2] = 1
    (region,) = scanside.fit_t1rho(scan, labels=labels).regions
    counted, *statistics, _ = console.rows("Regions")["1"]
    assert counted == f"{region.counted:,} of 4,096"
    assert statistics == [f"{region.maps.t1rho_ms[name]:.4g}" for name in ("median", "mean", "sd")]

    runs = console.requests.count(f"{console.url}/v1/t1rho")
    (row,) = csv.DictReader(io.StringIO(console.download("csv").decode("utf-8-sig")))
    assert float(row["t1rho_ms_median"]) == region.maps.t1rho_ms.median
    np.testing.assert_array_equal(np.load(io.BytesIO(console.download("npz")))["t1rho_ms"], result.t1rho_ms)
    assert json.loads(console.download("json"))["status_counts"] == result.status_counts
    series = zipfile.ZipFile(io.BytesIO(console.download("dicom")))
    assert pydicom.dcmread(series.open(series.namelist()[0])).Rows == 512
    assert zipfile.ZipFile(io.BytesIO(console.download("nifti"))).namelist()[0].endswith(".nii.gz")
    assert console.download("mat").startswith(b"MATLAB")
    assert statistics[0].encode() in console.download("html")
    assert console.requests.count(f"{console.url}/v1/t1rho") == runs == 2


def test_the_switch_pools_neighbours_and_page_and_report_say_so(open_console, tmp_path):
    console = fitted(open_console, tmp_path, images=KNEE.images, tsl_ms=KNEE.tsl_ms)
    for is_on in (True, False):
        console.main.get_by_label("Reduce noise using neighbouring voxels").set_checked(is_on)
        console.run()
        assert ("effective_neighbours" in np.load(io.BytesIO(console.download("npz")))) == is_on
        assert ("Noise was reduced" in console.card("Fit").inner_text()) == is_on
        assert (b"Noise was reduced" in console.download("html")) == is_on


def test_the_picture_follows_the_window_and_the_switches(open_console, tmp_path):
    images = np.kron(KNEE.images[4::8, 4::8, :1], np.ones((8, 8, 1, 1), np.float32))
    console = fitted(open_console, tmp_path, images=images, tsl_ms=KNEE.tsl_ms)
    console.set(noise_sigma=20, motion="none")
    console.run()
    result = scanside.fit_t1rho(images, KNEE.tsl_ms, noise_sigma=20, motion="none")
    muscle, air = (-0.25, -0.42), (-0.42, -0.42)
    assert (result.status[12, 4, 0], result.status[4, 4, 0]) == (0, 5)

    console.main.get_by_label("Window's low end").fill("10")
    console.main.get_by_label("Window's high end").fill("60")
    assert console.main.locator(".colour-bar span").all_inner_texts() == ["10", "T1ρ (ms)", "60"]
    assert colour_at(console, *muscle) == tuple(
        table("navia")[int(256 * (result.t1rho_ms[12, 4, 0] - 10) / 50)]
    )
    assert np.ptp(colour_at(console, *air)) == 0
    console.main.get_by_label("Show undetermined").check()
    assert colour_at(console, *air) in set(map(tuple, table("navia")))
    before = colour_at(console, *muscle), colour_at(console, *air)
    console.main.get_by_label("Status overlay").check()
    assert colour_at(console, *muscle) == before[0]
    assert colour_at(console, *air) != before[1]


@pytest.mark.parametrize(
    ("model", "titles", "turned"),
    [
        ("stretched", {"T1ρ (ms)": "t1rho_ms", "Stretch β": "beta"}, 1),
        ("biexp", {"Long T1ρ (ms)": "long_ms", "Long fraction": "long_fraction"}, 1),
        ("auto", {"T1ρ (ms)": "t1rho_ms"}, np.exp(2j)),
    ],
)
def test_each_models_curve_passes_through_clean_points(open_console, tmp_path, model, titles, turned):
    tsl_ms = np.array([0, 1, 4, 9, 25, 64.0])
    stretched, biexp = np.exp(-((tsl_ms / 30) ** 0.6)), 0.6 * np.exp(-tsl_ms / 50) + 0.4 * np.exp(-tsl_ms / 2)
    images = np.ones((4, 4, 1)) * 900 * (stretched if model == "stretched" else biexp) * turned
    console = fitted(open_console, tmp_path, images=images, tsl_ms=tsl_ms)
    console.set(model=model, noise_sigma=1)
    console.run()
    voxel = click_voxel(console, 0.1, 0.1)[:2]
    assert_voxel(
        console,
        scanside.fit_t1rho(images, tsl_ms, model=model, noise_sigma=1, uncertainty=True),
        voxel,
        titles,
    )
    chart = console.card("Voxel")
    curve = np.array(
        [point.split(",") for point in chart.locator("polyline").get_attribute("points").split()], float
    )
    dots = np.array(
        chart.locator("circle").evaluate_all(
            "all => all.map(dot => [dot.cx, dot.cy].map(v => v.baseVal.value))"
        )
    )
    np.testing.assert_allclose(np.interp(dots[:, 0], *curve.T), dots[:, 1], atol=0.1)


@pytest.mark.parametrize(
    ("option", "titles"),
    [
        ({"t2_prep_ms": "0 0 0 10 30 60"}, {"T1ρ (ms)": "40", "T2 (ms)": "25"}),
        (
            {"spin_lock_hz": "500 500 500 100 100 100"},
            {"T1ρ at 500 Hz (ms)": "40", "T1ρ at 100 Hz (ms)": "25"},
        ),
    ],
)
def test_two_preparations_have_a_map_and_a_chart_each(open_console, tmp_path, option, titles):
    times_ms = np.array([1, 20, 50, 10, 30, 60])
    tsl_ms = times_ms * ([1, 1, 1, 0, 0, 0] if "t2_prep_ms" in option else 1)
    images = np.ones((4, 4, 1, 1)) * 900 * np.exp(-times_ms / np.repeat([40, 25], 3))
    console = fitted(open_console, tmp_path, images=images, tsl_ms=tsl_ms)
    console.set(noise_sigma=1, **option)
    console.run()
    console.draw((-0.5, -0.5), (0.4, 0.4), shape="box")
    click_voxel(console, 0.1, 0.1)
    assert {title: console.rows("Voxel")[title][0] for title in titles} == titles
    assert set(titles) <= set(console.main.locator(".stage option").all_text_contents())
    assert [chart.locator("circle").count() for chart in console.card("Voxel").locator("svg").all()] == [3, 3]
    assert console.download("html").count(b"<polyline") == 2


def test_motion_is_shown_and_a_voxels_points_are_the_corrected_ones(open_console, tmp_path):
    knee = scenes.moved_knee(image=3, voxels=4)
    console = fitted(open_console, tmp_path, images=knee.images, tsl_ms=knee.tsl_ms)
    console.set(skip="first")
    console.run()
    result = scanside.fit_t1rho(knee.images, knee.tsl_ms, skip="first", uncertainty=True)
    shift, _ = console.rows("Motion")["6 mscorrected"]
    assert list(map(float, shift.split(","))) == pytest.approx(result.motion.images[2].shift, abs=0.006)
    edge = int(np.flatnonzero(knee.labels[:, 64, 0])[1])
    voxel = click_voxel(console, (edge + 0.5) / 128 - 0.5, 0.5 / 128)
    assert result.images[voxel][2] > 5 * knee.images[voxel][3]
    assert_voxel(console, result, voxel, {"T1ρ (ms)": "t1rho_ms"})


@pytest.mark.parametrize(("affine", "sides"), list(scenes.orientations()))
def test_a_slice_is_upright_however_it_is_stored(open_console, tmp_path, affine, sides):
    t1rho_ms = np.array([[20.0, 30], [40, 50], [60, 70], [80, 90]])[..., None]
    images = np.exp(-np.array(KNEE.tsl_ms) / t1rho_ms[..., None])
    console = open_console("t1rho")
    for number, turns in enumerate(itertools.product((False, True), repeat=3)):
        stored, stored_affine = scenes.restored(images, affine, *turns)
        np.savez(tmp_path / f"{number}.npz", images=stored, affine=stored_affine, tsl_ms=KNEE.tsl_ms)
        console.drop(tmp_path / f"{number}.npz")
        console.run()
        assert console.main.locator(".pane b").all_inner_texts() == list(sides)
        click_voxel(console, 0.1, -0.25)
        assert console.rows("Voxel")["T1ρ (ms)"][0] == "60"
