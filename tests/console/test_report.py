import base64
import csv
import io
import itertools
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage

import scanside
from scanside.report.colours import table
from scanside.report.orientation import orientation
from tests.console import scenes
from tests.console.scenes import FORMULA, HEAD, KNEE, MARKUP, VOPS, content
from tests.formats import scans


class Report(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text, self.rows, self.pictures, self.links = set(), "", [], [], []
        self._in_cell = False
        self.feed(content(result, "html").decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            png = base64.b64decode(dict(attributes)["src"].removeprefix("data:image/png;base64,"))
            self.pictures.append(np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int))
        if tag == "tr":
            self.rows.append([])
        self._in_cell |= tag in ("td", "th")

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1].append(data)


@pytest.fixture(scope="module")
def shim():
    return scanside.design_shim(HEAD.b1, HEAD.mask, vops=VOPS, mode="slice", tradeoff="power")


def test_a_shim_report_prints_the_digits_that_hold_the_limits(shim):
    report, text = Report(shim), content(shim, "text").decode()
    lines = [line.split() for line in text.splitlines() if not line.startswith("#")]
    assert [row[1:] for row in report.rows if len(row) == 17] == lines
    assert f"Drive each channel at {re.search('# scale: (.+)', text)[1]} times" in report.text
    before, after = shim.overall_baseline, shim.overall
    expected = [f"{before.cov:.3f}", f"{after.cov:.3f}", f"{before.null_voxels:,}", f"{after.null_voxels:,}"]
    assert ["All", *expected, f"{after.power_ratio:.3f}", f"{after.sar_ratio:.3f}"] in report.rows
    assert all(text in report.text for text in (*shim.warnings, shim.model, scanside.__version__))
    assert all(link.startswith("data:") for link in report.links)


def test_power_caps_are_not_reported_as_local_sar():
    caps = np.array([np.diag(row) for row in np.eye(8)[:7]], complex)
    report = Report(scanside.design_shim(HEAD.b1, HEAD.mask, vops=caps))
    assert "VOP ratio" in report.text
    assert "Local SAR ratio" not in report.text


def test_both_fields_are_on_one_scale_with_the_target_in_its_middle(shim):
    pictures = Report(shim).pictures
    for picture, field in ((pictures[1], shim.baseline_field), (pictures[5], shim.field)):
        shown = HEAD.mask[..., 1].T & (picture != (255, 221, 0)).any(axis=2)
        level = np.abs(picture[shown][:, None] - table("vik")).sum(axis=2).argmin(axis=1)
        np.testing.assert_allclose(
            level / 256, np.minimum(field[..., 1].T[shown] / (2 * shim.target), 1), atol=0.01
        )


@pytest.mark.parametrize("mode", ["volume", "slice"])
def test_the_marked_nulls_are_the_counted_ones(mode):
    result = scanside.design_shim(HEAD.b1, HEAD.mask, mode=mode)
    marked = np.load(io.BytesIO(content(result, "npz")))
    low = HEAD.mask & (result.baseline_field < 0.6 * result.baseline_field[HEAD.mask].mean())
    cross = ndimage.generate_binary_structure(2, 1)[..., None]
    np.testing.assert_array_equal(marked["baseline_nulls"], ndimage.binary_opening(low, cross))
    assert marked["baseline_nulls"].sum() == result.overall_baseline.null_voxels > 0
    assert marked["nulls"].sum() == result.overall.null_voxels


def test_a_map_is_in_navia_and_undetermined_voxels_are_grey():
    result = scanside.fit_t1rho(KNEE.images, KNEE.tsl_ms, labels=KNEE.labels)
    report = Report(result)
    picture, status, t1rho_ms = report.pictures[0], result.status[..., 0].T, result.t1rho_ms[..., 0].T
    assert (status == 5).any()
    assert np.ptp(picture[status == 5], axis=1).max() == 0
    high = float(re.search(r"0T1ρ \(ms\)(\d+)", report.text)[1])
    level = np.abs(picture[status == 0][:, None] - table("navia")).sum(axis=2).argmin(axis=1)
    np.testing.assert_allclose(level / 256, np.minimum(t1rho_ms[status == 0] / high, 1), atol=0.012)
    medians = [row[4] for row in report.rows if row[1] == "T1ρ (ms)"]
    assert medians == [f"{region.maps.t1rho_ms.median:.4g}" for region in result.regions]


def test_the_report_finds_small_regions_and_shows_their_misfit_and_losses():
    tsl_ms, labels = np.array([1, 10, 30, 60]), np.zeros((24, 24, 12), int)
    labels[2:8, 2:6, 1], labels[10:20, 10:20, 2] = 1, 2
    images = np.tile(1000 * np.exp(-tsl_ms / 40), (*labels.shape, 1))
    images[labels == 2, 2] += 60
    images[2:8, 2:4] = 0
    result = scanside.fit_t1rho(
        images, tsl_ms, labels=labels, label_names="1=<img src", motion="none", noise_sigma=60
    )
    report, page = Report(result), content(result, "html").decode()
    assert set(re.findall(r"<figcaption>Slice (\d+)", page)) == {"1", "2"}
    assert len(re.findall("[hv]1", re.search(r'<path stroke="#ff8a5c" d="(.*?)"', page)[1])) == 2 * (6 + 4)
    assert ["1 <img src", "50.0%", "12"] in report.rows
    reaches = [int(percent) for percent in re.findall(r">\+(\d+)%<", page)]
    misfit = np.abs(result.regions[1].mean_signal - result.regions[1].fitted_signal).max()
    assert reaches == [2, np.ceil(100 * misfit / images.max())] and reaches[1] > 3
    assert Image.open(io.BytesIO(content(result, "png"))).width > 600


def test_a_small_shim_region_lies_on_the_anatomy_and_supplied_weights_are_called_so():
    region = np.zeros_like(HEAD.mask)
    region[14:18, 14:18, 1] = True
    report = Report(scanside.design_shim(HEAD.b1, region, weights=np.ones(8) + 0j))
    around = report.pictures[0][(HEAD.mask & ~region)[..., 1].T]
    assert np.ptp(around, axis=1).max() == 0 and around.mean() > 40
    assert "Supplied weights" in report.text and not re.search("[Ss]himmed|[Dd]esigned", report.text)


def test_the_report_and_the_figure_say_what_moved():
    knee = scenes.moved_knee(image=3, voxels=2)
    result = scanside.fit_t1rho(knee.images, knee.tsl_ms)
    (row,) = (row for row in Report(result).rows if row[1] == "corrected")
    assert row[0] == "6 ms"
    assert abs(float(row[3].split(",")[0])) == pytest.approx(2, abs=0.1)
    bars = next(axes for axes in result.plot().axes if axes.get_ylabel() == "Motion (voxel)").patches
    assert [bar.get_height() for bar in bars] == [image.displacement for image in result.motion.images]


@pytest.mark.parametrize(
    "images",
    [
        KNEE.images[:, :, 0],
        KNEE.images * 1j,
        KNEE.images[24:25, 24:25, :1],
        np.random.default_rng(0).rayleigh(20, KNEE.images.shape),
    ],
    ids=["2D", "complex", "one voxel", "nothing determined"],
)
def test_odd_fits_are_reported_too(images):
    result = scanside.fit_t1rho(images, KNEE.tsl_ms, skip="first", motion="none", t2_prep_ms=0)
    assert Report(result).pictures[0].shape[:2] == images.shape[1::-1]


def test_plots_are_figures_that_draw(shim):
    flat = scanside.design_shim(HEAD.b1[:, :, 1], HEAD.mask[:, :, 1])
    for result in (shim, flat, scanside.fit_t1rho(KNEE.images, KNEE.tsl_ms, model="stretched")):
        figure = result.plot()
        assert isinstance(figure, Figure)
        figure.savefig(io.BytesIO(), dpi=30)
    assert flat.plot().subfigs[1].get_suptitle().startswith(f"Shimmed: CoV {flat.overall.cov:.3f}")


@pytest.mark.parametrize(("affine", "sides"), list(scenes.orientations()))
def test_a_slice_is_upright_however_it_is_stored(affine, sides):
    plane = np.arange(12).reshape(4, 3)
    for turns in itertools.product((False, True), repeat=3):
        stored, stored_affine = scenes.restored(plane, affine, *turns)
        view = orientation(stored_affine, None)
        np.testing.assert_array_equal(view.upright(stored), plane.T)
        assert ("".join(view.sides), view.pixel_aspect) == (sides, 2)


def test_markup_and_formulas_stay_text():
    images, _ = scans.decays()
    series = scans.one_series(images, scans.affine_of(), SeriesDescription=MARKUP, PatientID=FORMULA)
    result = scanside.fit_t1rho(scans.uploads(series), scans.TSL_MS, np.ones(images.shape[:3]), format="csv")
    result.summary["warnings"] = [FORMULA, MARKUP]
    result.summary["options"]["tsl_tag"] = result.summary["model"] = MARKUP
    report = Report(result)
    assert report.text.count(MARKUP) == 3
    assert "script" not in report.tags
    assert all(link.startswith("data:") for link in report.links)
    cells = list(itertools.chain(*csv.reader(io.StringIO(content(result, "csv").decode("utf-8-sig")))))
    assert f"'{FORMULA} {MARKUP}" in cells
    assert not any(cell.startswith("=") for cell in cells)
