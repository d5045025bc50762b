import io
import re
import zipfile

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

import scanside
from scanside.jobs.pulse import PULSE
from tests.console.scenes import HEAD, content

pytestmark = pytest.mark.external


def drawn(console, label):
    """A strip's lines as `(samples, lines)`, read back from their paths; NaN where nothing is drawn."""
    strip = console.card("Waveforms").get_by_role("img", name=label, exact=True)
    paths = strip.locator("path").evaluate_all("paths => paths.map(path => path.getAttribute('d'))")
    values = np.full((int(strip.get_attribute("viewBox").split()[2]), len(paths)), np.nan)
    for line, path in enumerate(paths):
        for sample, down in re.findall(r"[ML](\d+) ([^h]+)h1", path):
            values[int(sample), line] = -float(down)
    return values


def assert_draws(console, pulse, channels=slice(None)):
    rf = np.nan_to_num(drawn(console, "RF (V)") * np.exp(1j * np.radians(drawn(console, "Phase (°)"))))
    np.testing.assert_allclose(rf, pulse.rf_volts[:, channels], rtol=2e-4)
    np.testing.assert_allclose(drawn(console, "Gradient (mT/m)"), pulse.gradient_mt_m, rtol=1e-4)
    volts = [float(row[0]) for row in console.rows("Drive").values()]
    np.testing.assert_allclose(volts, np.abs(pulse.rf_volts).max(axis=0), rtol=5e-4)


def digits(*values):
    return [f"{value:.3f}" for value in values]


def test_the_samples_kt_points_are_pythons_on_the_screen_and_in_the_files(open_console):
    console = open_console("pulse")
    console.try_sample()
    console.set(gradient_axes="RAS")
    console.run()
    result = scanside.design_pulse(PULSE.sample().zip, **PULSE.sample().options, gradient_axes="RAS")
    (pulse,) = result.pulses
    shown = console.rows("Flip angle")["NRMSE"]
    assert shown == digits(result.overall_baseline.nrmse, pulse.static_nrmse, result.overall.nrmse)
    limits = console.rows("Limits")
    for usage in result.limits:
        value, _, limit, *_ = limits[usage.quantity][1].split()
        assert (float(value), float(limit)) == pytest.approx((usage.value, usage.limit), rel=1e-3)
    console.assert_warns_of(result.warnings)
    expect(console.card("Gradient delay")).to_have_count(0)

    console.page.mouse.click(*console.point(0.1, -0.1))
    maps = result.baseline_flip_deg, result.flip_deg
    for output, flip_deg in zip(console.main.locator("output").all(), maps, strict=True):
        value, voxel = output.inner_text().split("° at ")
        assert float(value) == pytest.approx(flip_deg[tuple(map(int, voxel.split(",")))], rel=5e-4)

    assert_draws(console, pulse)
    console.main.get_by_label("Channels to draw").select_option("Channel 3")
    assert_draws(console, pulse, [2])
    assert console.download("ini") == content(result, "ini")
    assert console.download("pulseq") == content(result, "pulseq")


def test_spokes_follow_the_slice_and_a_missing_unit_is_asked_for(open_console, tmp_path):
    mask, affine = HEAD.mask & (np.arange(4) > 0), np.diag([7.0, 7, 20, 1])
    files = {"b1": HEAD.b1, "mask": mask.view(np.uint8), "b0_hz": np.float32(60) * mask}
    paths = {name: tmp_path / f"s01_{name}.nii" for name in files}
    for name, array in files.items():
        nibabel.save(nibabel.Nifti1Image(array, affine), paths[name])
    console = open_console("pulse", refusals=[422])
    console.drop(*paths.values())
    expect(console.main.get_by_role("alert")).to_contain_text("Unit of the maps: ")
    options = {"b1_unit": "nt/v", "kind": "spokes", "flip_angle_deg": 30, "pulse_ms": 3, "slice_mm": 4}
    options["gradient_axes"] = "LPS"
    console.set(**options)
    console.run()
    result, slider = scanside.design_pulse(**paths, **options), console.main.get_by_label("Slice", exact=True)

    for pulse in result.pulses:
        (index,) = pulse.slices
        slider.fill(str(index))
        assert_draws(console, pulse)
        shown = console.rows("Flip angle")[f"NRMSE, slice {index}"]
        assert shown == digits(pulse.baseline.nrmse, pulse.static_nrmse, pulse.metrics.nrmse)
        assert console.rows("Gradient delay")[f"Slice {index}"] == digits(
            pulse.metrics.nrmse, pulse.delayed_nrmse
        )
    with zipfile.ZipFile(io.BytesIO(console.download("ini"))) as archive:
        downloaded = {name: archive.read(name) for name in archive.namelist()}
    assert downloaded == {file.filename: b"".join(file.chunks) for file in result.files("ini")}

    slider.fill("0")
    expect(console.card("Waveforms")).to_contain_text("has no pulse")
    expect(console.card("Waveforms").locator("svg").first).to_be_hidden()
    expect(console.card("Drive")).to_have_count(0)
