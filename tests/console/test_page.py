"""What the jobs' screens share: the key, errors, the keyboard, the window's size, and users' text."""

import json
import os

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

import scanside
from tests.console.browser import ACTIONS
from tests.console.scenes import FORMULA, KNEE, MARKUP
from tests.formats import scans

pytestmark = pytest.mark.external


def tab_to(console, target):
    for _ in range(60):
        if target.evaluate("element => element === document.activeElement"):
            return
        console.page.keyboard.press("Tab")
    pytest.fail("Tab never reaches it")


def press(console, *keys):
    for key in keys:
        console.page.keyboard.press(key)


@pytest.mark.parametrize("job", ACTIONS)
def test_a_job_by_keyboard_alone_in_a_small_window(open_console, job):
    console = open_console(job)
    tab_to(console, console.button("Try a sample"))
    press(console, "Enter")
    expect(console.canvas).to_be_visible()
    console.settle()
    for control in (console.canvas, *map(console.button, (ACTIONS[job], "Draw region", "Download"))):
        expect(control).to_be_in_viewport(ratio=1)
    overflows = "all => all.some(element => element.scrollWidth > element.clientWidth)"
    assert not console.page.locator("html, .numbers, .fields, .centre").evaluate_all(overflows)

    tab_to(console, console.button("Draw region"))
    press(console, "Enter", "PageUp", "Space")
    for arrow in ("Right", "Down", "Left"):
        press(console, f"Shift+Arrow{arrow}", "Space")
    with console.page.expect_response(f"**/v1/{job}"):
        press(console, "Enter")
    console.settle()

    tab_to(console, console.main.get_by_label("Format"))
    console.page.keyboard.type("Sum" if job == "t1rho" else "All")
    with console.page.expect_download() as download:
        press(console, "Tab", "Enter")
    reply = json.loads(download.value.path().read_bytes())
    (region,) = reply[{"shim": "shims", "pulse": "pulses", "t1rho": "regions"}[job]]
    assert region["voxels"] == 100
    expect(console.main.get_by_label("Slice", exact=True)).to_have_value("9" if job == "pulse" else "7")


@pytest.mark.parametrize("job", ACTIONS)
def test_a_narrow_window_fits_and_a_click_leaves_the_picture_in_place(open_console, job):
    console = open_console(job)
    console.try_sample()
    spills = """all => all.filter(part => part.scrollWidth > part.clientWidth).map(part => part.outerHTML)"""
    for step, width in enumerate((1024, 940, 700, 400)):
        console.page.set_viewport_size({"width": width, "height": 700})
        assert console.page.locator("html, .numbers, .fields, .centre, .row > *").evaluate_all(spills) == []
        console.canvas.evaluate("canvas => canvas.scrollIntoView({block: 'end'})")
        before = console.canvas.bounding_box()
        console.page.mouse.click(*console.point(step / 20, 0))
        assert console.canvas.bounding_box() == before


def test_it_asks_for_the_key_until_it_is_right(open_console, guarded):
    console = open_console("shim", on=guarded, refusals=[401])
    dialog = console.page.get_by_role("dialog")
    dialog.get_by_label("Key").fill("wrong")
    press(console, "Enter")
    expect(dialog.get_by_role("alert")).to_have_text("That is not this service's key.")
    press(console, "Escape")
    console.button("Try a sample").click()
    dialog.get_by_label("Key").fill(f" {guarded.key} ")
    press(console, "Enter")
    expect(console.card("Weights")).to_be_visible()
    assert not any(guarded.key in url for url in console.requests)


def test_a_scan_past_the_size_limit_is_told_so(open_console, guarded, tmp_path):
    np.save(tmp_path / "large.npy", np.zeros((512, 512, 16, 2)))
    console = open_console("t1rho", on=guarded, refusals=[413])
    console.page.get_by_label("Key", exact=True).fill(guarded.key)
    press(console, "Enter")
    expect(console.page.get_by_role("dialog")).to_be_hidden()
    console.drop(tmp_path / "large.npy")
    console.run()
    assert "SCANSIDE_MAX_UPLOAD_BYTES" in console.main.locator(".error").inner_text()


def test_a_wrong_file_and_missing_times_are_explained_and_mended(open_console, tmp_path):
    (tmp_path / "photo.png").write_bytes(b"\x89PNG" + bytes(400))
    np.save(tmp_path / "knee.npy", KNEE.images)
    console = open_console("t1rho", refusals=[422])
    alert = console.main.get_by_role("alert")
    console.drop(tmp_path / "photo.png")
    expect(alert).to_contain_text("Images: the file is a PNG picture.")
    console.drop(tmp_path / "knee.npy")
    expect(alert).to_contain_text("Spin-lock times (ms): ")
    console.set(tsl_ms=", ".join(map(str, KNEE.tsl_ms)))
    console.run()
    expect(alert).to_be_hidden()
    expect(console.canvas).to_be_visible()


def test_files_dropped_together_go_in_the_order_of_their_names(open_console, tmp_path):
    paths = [tmp_path / f"echo{8 + index}.npy" for index in range(len(KNEE.tsl_ms))]
    for index, path in enumerate(paths):
        np.save(path, KNEE.images[..., index])
    console = open_console("t1rho")
    console.set(tsl_ms=" ".join(map(str, KNEE.tsl_ms)))
    console.drop(*sorted(paths))
    console.run()
    expect(console.main.locator(".warnings")).to_contain_text("in the order of their names")
    result = scanside.T1rhoResult.from_npz(console.download("npz"))
    np.testing.assert_array_equal(result.t1rho_ms, scanside.fit_t1rho(paths, KNEE.tsl_ms).t1rho_ms)


def test_a_large_scan_is_read_ahead_but_never_used_once_it_has_changed(open_console, tmp_path):
    # Few voxels to fit, in more bytes than the page inspects, under names that a form must escape.
    images = np.zeros((1024, 1024, 1, len(KNEE.tsl_ms)))
    images[:48, :48] = KNEE.images[:, :, :1]
    (tmp_path / "scan").mkdir()
    paths = [tmp_path / "scan" / f'T1ρ "a"; b\\{index}.npy' for index in range(len(KNEE.tsl_ms))]
    for index, path in enumerate(paths):
        np.save(path, images[..., index])
    console = open_console("t1rho")
    console.set(tsl_ms=" ".join(map(str, KNEE.tsl_ms)), motion="none")
    console.drop(tmp_path / "scan")
    console.run()
    result = scanside.T1rhoResult.from_npz(console.download("npz"))
    expected = scanside.fit_t1rho(paths, KNEE.tsl_ms, motion="none")
    np.testing.assert_array_equal(result.t1rho_ms, expected.t1rho_ms)

    np.save(paths[2], 2 * images[..., 2])
    os.utime(paths[2], (0, paths[2].stat().st_mtime + 10))
    console.run()
    expect(console.main.get_by_role("alert")).to_contain_text("have moved or changed since they were chosen")


def test_the_next_scan_keeps_nothing_of_the_last(open_console, tmp_path):
    for name in ("first", "second"):
        np.savez(tmp_path / f"{name}.npz", images=KNEE.images, tsl_ms=KNEE.tsl_ms)
    np.save(tmp_path / "bone.npy", KNEE.labels == 2)
    console = open_console("t1rho")
    console.drop(tmp_path / "bone.npy", part="mask")
    console.drop(tmp_path / "first.npz")
    console.run()
    console.draw((0, 0), (0.2, 0), (0.2, 0.2))
    assert json.loads(console.download("json"))["input"]["parts"] == ["mask", "labels"]
    console.drop(tmp_path / "second.npz")
    expect(console.main.locator("canvas")).to_have_count(0)
    console.run()
    assert json.loads(console.download("json"))["input"]["parts"] == []


def test_times_typed_for_one_scan_do_not_override_those_that_the_next_records(open_console, tmp_path):
    np.save(tmp_path / "first.npy", KNEE.images)
    nibabel.save(nibabel.Nifti1Image(KNEE.images, np.eye(4)), tmp_path / "second.nii")
    (tmp_path / "second.json").write_text(json.dumps({"SpinLockTime": [time / 1e3 for time in KNEE.tsl_ms]}))
    console = open_console("t1rho", refusals=[422])
    console.drop(tmp_path / "first.npy")
    console.set(tsl_ms="1 2 4 8 16 32", noise_sigma=3, model="stretched")
    console.drop(tmp_path / "second.nii")
    console.main.locator("[data-part=images] input").set_input_files(tmp_path / "second.json")
    console.run()
    summary = json.loads(console.download("json"))
    assert summary["tsl_ms"] == pytest.approx(KNEE.tsl_ms)
    assert (summary["options"]["noise_sigma"], summary["options"]["model"]) == (None, "stretched")


def test_progress_a_full_service_and_cancel(open_console):
    console = open_console("t1rho", refusals=[503])
    held, status = [], console.main.locator(".busy")
    progress = {"state": "running", "stage": "fit", "done": 1, "total": 4}
    console.page.route("**/v1/t1rho", lambda route: held.append(route))
    console.page.route("**/v1/requests/*", lambda route: route.fulfill(json=progress))
    console.button("Try a sample").click()
    expect(status).to_contain_text("Fitting")
    expect(status.get_by_role("progressbar")).to_have_attribute("value", "0.25")
    held[0].fulfill(status=503, headers={"Retry-After": "2"}, json={"detail": "Full."})
    expect(status).to_contain_text("The service is full")
    expect(status).to_contain_text("Fitting")
    assert len(held) == 2
    console.button("Cancel").click()
    expect(status).to_be_hidden()
    expect(console.main.get_by_role("alert")).to_be_hidden()


def test_markup_in_names_and_headers_stays_text(open_console, tmp_path):
    name = FORMULA + MARKUP.replace("/", "")
    images, _ = scans.decays()
    series = scans.series_per_time(images, scans.affine_of())
    for dataset in series:
        dataset.PatientID = dataset.ProtocolName = MARKUP
    console = open_console("t1rho", refusals=[422])
    console.drop(scans.folder_of(scans.uploads(series), tmp_path / name))
    assert console.main.locator(".file-name").inner_text() == name
    console.set(tsl_ms=" ".join(map(str, scans.TSL_MS)), bounds=MARKUP)
    console.run()
    expect(console.main.get_by_role("alert")).to_contain_text("<img")
    console.set(bounds="")
    console.run()
    console.draw((-0.2, -0.2), (0.2, -0.2), (0.2, 0.2))
    assert b"<script" not in console.download("html")
    assert FORMULA.encode() not in console.download("csv")
    assert console.page.locator("main img, main script").count() == 0
    assert console.page.evaluate("window.ran") is None


def test_the_api_docs_run_a_job_offline(open_console, tmp_path):
    page = open_console("", path="docs").page
    np.savez(tmp_path / "knee.npz", images=KNEE.images, tsl_ms=KNEE.tsl_ms)
    page.get_by_text("/v1/t1rho", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.locator("[data-property-name=images] input[type=file]").set_input_files(tmp_path / "knee.npz")
    with page.expect_response("**/v1/t1rho") as reply:
        page.get_by_role("button", name="Execute").click()
    assert reply.value.status == 200, reply.value.text()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download file").click()
    sent = scanside.T1rhoResult.from_npz(download.value.path().read_bytes()).summary["options"]
    assert sent == scanside.fit_t1rho(tmp_path / "knee.npz").summary["options"]
