"""In both browsers, the page shows and saves only what was asked for, and loses no work."""

import io
import json

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

import scanside
from tests.console.scenes import HEAD, KNEE, VOPS
from tests.formats import scans

pytestmark = [
    pytest.mark.external,
    pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True),
]

BOX = (-0.25, -0.25), (0.25, 0)
OTHER_BOX = (0, -0.125), (0.375, 0.25)


@pytest.fixture
def head(open_console, tmp_path):
    np.savez(tmp_path / "head.npz", b1=HEAD.b1, mask=HEAD.mask)
    console = open_console("shim", refusals=[422, 500])
    console.drop(tmp_path / "head.npz")
    console.run()
    return console


@pytest.fixture
def knee(open_console, tmp_path):
    for name in ("knee", "next"):
        np.savez(tmp_path / f"{name}.npz", images=KNEE.images, tsl_ms=KNEE.tsl_ms)
    console = open_console("t1rho", refusals=[422, 500])
    console.drop(tmp_path / "knee.npz")
    console.run()
    return console


def saved(console):
    arrays = dict(np.load(io.BytesIO(console.download("npz"))))
    return json.loads(str(arrays.pop("summary"))), arrays


def boxed(shape, corners, z):
    """The voxels of a box that was dragged on a square picture."""
    (left, top), (right, bottom) = np.rint((np.array(corners) + 0.5) * shape[0]).astype(int)
    region = np.zeros(shape, bool)
    region[left:right, top:bottom, z] = True
    return region


def hold_next_request(console):
    """The job's next request hangs until it is given up, or until `failNow()` cuts it off."""
    console.page.evaluate("""() => {
        const real = fetch;
        window.fetch = (path, options) => {
            if (options?.method !== "POST") return real(path, options);
            window.fetch = real;
            return new Promise((_, reject) => (window.failNow = options.signal.onabort = reject));
        };
    }""")


def cut_off(console):
    expect(console.main.locator(".busy")).to_be_attached()
    console.page.evaluate(
        "async () => { while (!window.failNow) await new Promise(requestAnimationFrame); failNow(); }"
    )
    expect(console.main.get_by_role("alert")).to_contain_text("did not get through")


def test_a_shim_region_outlasts_a_refusal_a_cut_and_new_files(head, tmp_path):
    head.draw(*OTHER_BOX, shape="box")
    head.set(flip_angle_deg=90, b1_unit="nt/v")
    head.draw(*BOX, shape="box")
    expect(head.main.get_by_role("alert")).to_contain_text("Pulse duration (ms): is needed")
    expect(head.main.locator("[name=pulse_ms]")).to_have_attribute("aria-invalid", "true")
    expect(head.button("Download")).to_be_disabled()
    head.set(pulse_ms=1)
    hold_next_request(head)
    head.button("Design shim").click()
    cut_off(head)

    upper = HEAD.mask & (np.arange(32) < 14)[:, None]
    for part, array in {"vops": VOPS, "baseline": np.ones(8) + 0j, "mask": upper}.items():
        np.save(tmp_path / f"{part}.npy", array)
        head.drop(tmp_path / f"{part}.npy", part=part)
    head.run()
    region = boxed(HEAD.mask.shape, BOX, 2) & upper
    pulse = {"flip_angle_deg": 90, "pulse_ms": 1, "b1_unit": "nT/V"}
    expected = scanside.design_shim(HEAD.b1, region, vops=VOPS, baseline=np.ones(8) + 0j, **pulse)
    summary, arrays = saved(head)
    np.testing.assert_array_equal(arrays["mask"], region)
    np.testing.assert_allclose(summary["shims"][0]["volts"], expected.shims[0].volts, rtol=1e-3)

    head.button("Undo").click()
    head.settle()
    np.testing.assert_array_equal(saved(head)[1]["mask"], boxed(HEAD.mask.shape, OTHER_BOX, 2) & upper)


def test_a_download_during_a_run_that_fails_saves_nothing_and_keeps_the_error(head):
    head.page.evaluate("() => { URL.createObjectURL = () => (window.saved = true); }")
    hold_next_request(head)
    head.button("Design shim").click()
    head.button("Download").click()
    cut_off(head)
    head.settle()
    head.set(mode="slice")
    expect(head.button("Download")).to_be_disabled()
    expect(head.main.get_by_role("alert")).to_be_visible()
    assert head.page.evaluate("window.saved") is None


def test_a_point_of_the_slice_tradeoff_shows_its_own_cov(head):
    head.set(mode="slice")
    head.run()
    head.button("Against power").click()
    point = head.main.locator("circle[role=button]").nth(3)
    cov = point.get_attribute("aria-label").rpartition(" ")[2]
    point.press("Enter")
    expect(point).to_have_attribute("aria-pressed", "true")
    # The point is designed afresh, from other starts, so the last digit may differ.
    shown = head.rows("Uniformity")["Mean CoV of the shims"][1]
    assert abs(float(shown) - float(cov)) < 0.0015
    expect(head.main.locator("figcaption").last).to_contain_text(f"mean CoV {shown}")


def test_regions_outlast_a_fit_keep_their_voxels_and_match_the_download(knee, tmp_path):
    hold_next_request(knee)
    knee.draw(*BOX, shape="box", wait=False)
    knee.run()
    knee.draw(*OTHER_BOX, shape="box")
    knee.main.get_by_label("Name of region 2").press_sequentially("tibia")
    knee.page.keyboard.press("Enter")
    knee.settle()
    first, second = (boxed(KNEE.labels.shape, corners, 1) for corners in (BOX, OTHER_BOX))
    summary, arrays = saved(knee)
    np.testing.assert_array_equal(arrays["labels"], first + 2 * (second & ~first))
    assert [region["name"] for region in summary["regions"]] == [None, "tibia"]
    for label, (counted, median, mean, sd, _) in knee.rows("Regions").items():
        values = arrays["t1rho_ms"][(arrays["labels"] == int(label)) & np.isin(arrays["status"], (0, 2, 3))]
        outliers = summary["regions"][int(label) - 1]["outliers"]
        values = values[np.argsort(np.abs(np.log(values / np.median(values))))[: len(values) - outliers]]
        assert int(counted.split()[0]) == len(values)
        expected = np.median(values), values.mean(), values.std(ddof=1)
        assert [*map(float, (median, mean, sd))] == pytest.approx(expected, rel=6e-4)

    table = knee.rows("Regions")
    knee.button("Delete region 1").click()
    knee.settle()
    assert knee.rows("Regions") == {"2": table["2"]}
    knee.button("Undo").click()
    knee.settle()
    assert knee.rows("Regions") == table

    (tmp_path / "result.npz").write_bytes(knee.download("npz"))
    knee.drop(tmp_path / "next.npz")
    knee.drop(tmp_path / "result.npz", part="labels")
    knee.run()
    assert knee.rows("Regions") == table
    knee.button("Keep and add").click()
    knee.settle()
    knee.draw((-0.25, 0.125), (-0.125, 0.25), shape="box")
    assert list(knee.rows("Regions")) == ["1", "2", "3"]


def test_regions_stay_with_their_series(open_console, tmp_path):
    images, _ = scans.decays((16, 16, 1))
    series = [
        scans.one_series(images, scans.affine_of(), SeriesNumber=n, SeriesInstanceUID=f"1.2.{n}")
        for n in (4, 5)
    ]
    for number, image in enumerate(series[0] + series[1]):
        image.SOPInstanceUID = f"1.2.3.{number}"
    folder = scans.folder_of(scans.uploads(series[0] + series[1]), tmp_path / "exam")
    console = open_console("t1rho", refusals=[422])
    console.drop(*folder.iterdir())
    for number, regions in ((4, 0), (5, 0), (4, 1)):
        console.set(series=number, tsl_ms=" ".join(map(str, scans.TSL_MS)))
        console.run()
        assert len(saved(console)[0]["regions"]) == regions
        if (number, regions) == (4, 0):
            console.draw(*BOX, shape="box")


def test_what_differs_is_in_sight_and_goes_with_its_scan(knee, tmp_path):
    knee.set(skip="first", preset="relaxed")
    knee.run()
    knee.button("More options").click()
    expect(knee.main.locator("[name=skip]")).to_be_visible()
    expect(knee.main.locator("[name=bounds]")).to_be_hidden()
    expect(knee.card("Fit")).to_contain_text("at 0.6, 1.6, 6, 16, 36 ms")

    np.save(tmp_path / "next_mask.npy", KNEE.labels == 2)
    knee.drop(tmp_path / "next_mask.npy")
    knee.drop(tmp_path / "next.npz")
    expect(knee.main.locator(".notice")).to_contain_text("Cleared with the last scan: Images to skip. Kept")
    expect(knee.main.locator("[name=preset]")).to_be_visible()
    knee.run()
    summary, _ = saved(knee)
    assert (len(summary["tsl_ms"]), summary["options"]["preset"], summary["input"]["parts"]) == (
        6,
        "relaxed",
        ["mask"],
    )


def test_the_next_head_has_all_its_channels_and_no_flip_angle(head, tmp_path):
    head.set(channels_off="3", flip_angle_deg=90, pulse_ms=1, b1_unit="nt/v", max_power_ratio=1.5)
    head.run()
    np.savez(tmp_path / "next.npz", b1=HEAD.b1, mask=HEAD.mask)
    head.drop(tmp_path / "next.npz")
    values = [
        head.main.locator(f"[name={name}]").input_value()
        for name in ("channels_off", "flip_angle_deg", "max_power_ratio")
    ]
    assert values == ["", "", "1.5"]


def test_files_find_their_rows_and_the_view_outlasts_a_refit(open_console, tmp_path):
    for name, image in {"s1": KNEE.images, "s1_mask": KNEE.labels > 0, "s1_dseg": KNEE.labels}.items():
        nibabel.save(nibabel.Nifti1Image(image.astype(np.float32), np.eye(4)), tmp_path / f"{name}.nii")
    (tmp_path / "s1_dseg.tsv").write_text("index\tname\n3\tcartilage\n")
    console = open_console("t1rho", refusals=[422])
    console.set(tsl_ms=" ".join(map(str, KNEE.tsl_ms)), model="auto")
    console.drop(*tmp_path.iterdir())
    console.run()
    expect(console.main.get_by_label("Name of region 3")).to_have_value("cartilage")
    console.main.get_by_label("Window's high end").fill("77")
    console.main.get_by_label("Format").select_option("csv")
    console.main.locator(".stage select").first.select_option("model_choice")
    console.set(motion="none")
    console.run()
    assert console.main.locator(".stage .grow .swatch").all_inner_texts() == ["mono", "stretched", "biexp"]
    console.main.locator(".stage select").first.select_option("t1rho_ms")
    expect(console.main.get_by_label("Window's high end")).to_have_value("77")
    expect(console.main.get_by_label("Format")).to_have_value("csv")


# Seeded walks over the state's actions, beside a plain account of what the user did.
WALKS = """async (name) => {
    const states = await import("./console/state.js");
    const { default: job } = await import(`./console/${name}/job.js`);
    const lasting = name === "shim" ? ["mode", "max_power"] : ["model", "bounds"];
    const own = ["series", "an_option_of_tomorrow"];
    let seed = 1, steps = 0;
    const pick = (list) => list[(seed = (seed * 48271) % 2147483647) % list.length];
    for (let walk = 0; walk < 300; walk++) {
        let state = states.begin({}), scan = 0, clock = 0, ranAt = 0, given = {}, drawn = {};
        const history = () => (drawn[given.series?.value] ??= []);
        const give = (name, value) =>
            value.length ? (given[name] = { value, at: ++clock }) : delete given[name];
        const actions = {
            scan() {
                const isKept = ([name, { at }]) => !scan || lasting.includes(name) || (ranAt && at > ranAt);
                given = Object.fromEntries(Object.entries(given).filter(isKept));
                [drawn, ranAt] = [{}, 0];
                give(job.mainPart, [++scan]);
                return states.withFiles(job, state, { [job.mainPart]: given[job.mainPart].value });
            },
            mask(files = pick([[], [clock]])) {
                give("mask", files);
                return states.withFiles(job, state, { mask: files });
            },
            field(name = pick([...lasting, ...own]), text = pick(["", "1", "2"])) {
                give(name, text);
                return states.withField(state, name, text);
            },
            run: () => (scan ? ((ranAt = ++clock), states.afterRun(state)) : state),
            draw(regions = [{ label: ++clock }]) {
                history().push(regions);
                return states.withRegions(job, state, regions);
            },
            undo: () => (history().pop(), states.undone(job, state)),
        };
        const text = (request) => JSON.stringify(Object.entries(request).sort());
        const sent = (state) => {
            const { parts, fields } = states.requestOf(job, state, (regions) => regions);
            return text({ ...parts, ...fields });
        };
        for (let step = 0; step < 40; step++, steps++) {
            const [action, before, wasSent] = [pick(Object.keys(actions)), state, sent(state)];
            state = actions[action]();
            const expected = Object.fromEntries(Object.entries(given).map(([k, { value }]) => [k, value]));
            if (history().length) expected[job.regionPart] = history().at(-1);
            if (sent(state) !== text(expected)) return `${action}: ${sent(state)} for ${text(expected)}`;
            if (sent(before) !== wasSent) return `${action} changed an earlier state`;
            const isStale = states.differences(job, before, state).length > 0;
            if (sent(state) !== wasSent && !isStale) return `${action} is not stale`;
        }
    }
    return steps;
}"""


@pytest.mark.parametrize("job", ["shim", "t1rho"])
def test_after_any_actions_the_request_is_what_the_user_asked_for(open_console, job):
    assert open_console(job).page.evaluate(WALKS, job) == 12_000
