import gzip
import io
import json
import zipfile

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

import scanside
from tests.console.scenes import HEAD, VOPS, content

pytestmark = pytest.mark.external


def assert_shows(console, result, slice_index):
    """The page's numbers are the reply's, and its weights are the digits of the `text` format."""
    before, after = result.overall_baseline, result.overall
    uniformity = console.rows("Uniformity")
    assert uniformity["CoV across all slices" if result.shims[1:] else "CoV"] == [
        f"{before.cov:.3f}",
        f"{after.cov:.3f}",
    ]
    assert uniformity["Null voxels"] == [f"{before.null_voxels:,}", f"{after.null_voxels:,}"]
    limits = console.rows("Limits")
    for title, name in (("Power ratio", "power_ratio"), ("Local SAR ratio", "sar_ratio")):
        values, limit = [shim.metrics[name] for shim in result.shims], result.options[f"max_{name}"]
        assert limits[title][1] == ("not assessed" if None in values else f"{max(values):.3f} of {limit:g}")
    console.assert_warns_of(result.warnings)

    console.main.get_by_label("Slice", exact=True).fill(str(slice_index))
    text = content(result, "text").decode()
    line = text.splitlines()[[slice_index in shim.slices for shim in result.shims].index(True)]
    assert [digit for pair in console.rows("Weights").values() for digit in pair] == line.split()
    assert console.card("Weights").locator("strong").inner_text() == text.split("# scale: ")[1].split()[0]


@pytest.fixture
def head(open_console, tmp_path):
    np.savez(tmp_path / "head.npz", b1=HEAD.b1, mask=HEAD.mask, vops=VOPS)
    console = open_console("shim", refusals=[422])
    console.drop(tmp_path / "head.npz")
    console.run()
    return console


def test_a_scanners_folder_from_the_drop_to_every_download(open_console, measured, tmp_path):
    zipfile.ZipFile(measured / "b1/head-7t/tfl_rfmap_dicom.zip").extractall(tmp_path / "series")
    console = open_console("shim")
    console.drop(tmp_path / "series")
    expect(console.main.locator(".recognised")).to_contain_text("96 × 96 × 32 voxels")
    console.set(mode="slice")
    console.run()
    result = scanside.design_shim(tmp_path / "series", mode="slice")
    assert_shows(console, result, 20)
    assert console.main.locator(".pane b").all_inner_texts() == list("RLAP") * 2

    console.page.mouse.click(*console.point(0.1, -0.1))
    for output, field in zip(
        console.main.locator("output").all(), (result.baseline_field, result.field), strict=True
    ):
        value, _, voxel = output.inner_text().partition(" at ")
        assert float(value) == pytest.approx(field[tuple(map(int, voxel.split(",")))], rel=5e-4)

    assert console.download("text") == content(result, "text")
    assert console.download("pulseq") == content(result, "pulseq")
    assert json.loads(console.download("json"))["shims"] == result.summary["shims"]
    np.testing.assert_array_equal(np.load(io.BytesIO(console.download("npz")))["weights"], result.weights)
    field = nibabel.Nifti1Image.from_bytes(gzip.decompress(console.download("nifti")))
    np.testing.assert_array_equal(field.get_fdata(), result.field)
    assert console.download("mat").startswith(b"MATLAB")
    assert f"CoV {result.overall.cov:.3f}".encode() in console.download("html")


def test_vops_dropped_on_their_row_limit_the_sar(open_console, measured):
    folder = measured / "b1/head-9t4-16ch"
    console = open_console("shim")
    console.drop(folder / "maps.npz")
    console.drop(folder / "vops.mat", part="vops")
    console.run()
    assert_shows(console, scanside.design_shim(folder / "maps.npz", vops=folder / "vops.mat"), 40)


def test_copy_gives_the_text_format(head):
    head.page.context.grant_permissions(["clipboard-read"])
    head.button("Copy").click()
    expected = content(scanside.design_shim(HEAD.b1, HEAD.mask, vops=VOPS), "text")
    assert head.page.evaluate("navigator.clipboard.readText()") == expected.decode()


def test_a_drawn_region_is_shimmed_and_can_be_cleared(head):
    head.draw((-0.25, -0.25), (0.5, -0.25), (0.5, 0), (-0.25, 0))
    region = np.zeros_like(HEAD.mask)
    region[8:, 8:16, 2] = HEAD.mask[8:, 8:16, 2]
    np.testing.assert_array_equal(np.load(io.BytesIO(head.download("npz")))["mask"], region)
    assert_shows(head, scanside.design_shim(HEAD.b1, region, vops=VOPS), 2)
    head.button("Clear region").click()
    head.settle()
    assert_shows(head, scanside.design_shim(HEAD.b1, HEAD.mask, vops=VOPS), 2)


def test_a_point_of_the_tradeoff_becomes_the_shim(head):
    head.button("Against SAR").click()
    points = scanside.design_shim(HEAD.b1, HEAD.mask, vops=VOPS, tradeoff="sar").tradeoff.points
    picked = head.button(f"Limit {points[2].limit:g}: CoV {points[2].cov:.3f}")
    picked.press("Enter")
    expect(picked).to_have_attribute("aria-pressed", "true")
    assert_shows(head, scanside.design_shim(HEAD.b1, HEAD.mask, vops=VOPS, max_sar_ratio=points[2].limit), 1)
    head.set(mode="slice")
    head.run()
    expect(head.main.locator("circle[role=button]")).to_have_count(0)


def test_a_bad_limit_is_never_dropped(head):
    head.set(max_power_ratio="1,5")
    expect(head.main.locator(".stale")).to_be_visible()
    head.run()
    expect(head.main.get_by_role("alert")).to_contain_text("Power limit (ratio): ")
    expect(head.main.locator("[name=max_power_ratio]")).to_have_attribute("aria-invalid", "true")
    expect(head.button("Download")).to_be_disabled()


def test_power_caps_do_not_pass_for_local_sar(head, tmp_path):
    np.save(tmp_path / "caps.npy", np.array([np.diag(row) for row in np.eye(8)[:7]], complex))
    head.drop(tmp_path / "caps.npy", part="vops")
    head.run()
    assert head.rows("Limits")["Local SAR ratio"][1] == "not assessed"
