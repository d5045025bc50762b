"""`auto` leaves a still series exactly as it is."""

import json
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.motion import align
from scanside.t1rho.options import T1rhoOptions
from tests import measured as measured_sets
from tests.motion import subjects
from tests.motion.subjects import TSL_MS, SimulatedKnee
from tests.t1rho.noisy import decays, disc, scanned, threefold

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MEASURED = {
    "knee": lambda: (*measured_sets.knee(), subjects.KNEE_VOXEL_MM),
    "knee-3d": lambda: (*subjects.knee_3d(), subjects.KNEE_VOXEL_MM),
    "ge": lambda: subjects.phantom("ge"),
    "philips": lambda: subjects.phantom("philips"),
    "prostate": lambda: (*measured_sets.prostate()[:2], None),
}


def structureless(kind, shape, rng):
    noise = rng.normal(size=(*shape, len(TSL_MS)))
    decays = np.exp(-TSL_MS / rng.uniform(10, 100, (*shape, 1)))
    return {
        "noise": lambda: noise,
        "magnitude noise": lambda: np.hypot(noise, rng.normal(size=noise.shape)),
        "smooth noise": lambda: ndimage.gaussian_filter(noise, 1.5, axes=(0, 1)),
        "voxels": lambda: decays + 0.02 * noise,
        "voxels of any amplitude": lambda: rng.uniform(0.2, 2, (*shape, 1)) * decays + 0.02 * noise,
    }[kind]()


def assert_same_maps(images, tsl_ms, voxel_mm=None):
    auto, none = (
        fit(images, tsl_ms, T1rhoOptions(motion=m), Run(), voxel_mm=voxel_mm) for m in ("auto", "none")
    )
    assert auto.summary["motion"]["corrected"] == []
    for name, values in none.maps.items():
        assert auto.maps[name].tobytes() == values.tobytes()


def assert_untouched(images, tsl_ms, voxel_mm=None):
    result = align(images, tsl_ms, "auto", Run(), voxel_mm=voxel_mm)
    assert result.images is images
    assert result.misaligned is None


@pytest.mark.parametrize("name", MEASURED)
def test_measured_series_are_cleared_by_the_check_alone(measured, monkeypatch, name):
    monkeypatch.delattr("scanside.t1rho.motion.Series")
    assert_same_maps(*MEASURED[name]())


def assert_cleared_by_the_check(images, tsl_ms, voxel_mm=None):
    claims = []
    result = align(images, tsl_ms, "auto", Run(claim=claims.append), voxel_mm=voxel_mm)
    assert claims == []
    assert [warning for warning in result.warnings if "in the plane only" not in warning] == []


def test_slices_that_repeat_are_no_further_evidence(measured):
    images, tsl_ms, voxel_mm = MEASURED["knee"]()
    assert_cleared_by_the_check(np.tile(images, (1, 1, 20, 1)), tsl_ms, voxel_mm)


@pytest.mark.parametrize(("zero_fill", "slices"), [(2, 12), (2, 1), (3, 12), (4, 1)])
def test_zero_filled_noise_is_not_taken_for_anatomy(zero_fill, slices):
    shape = 192, 192, slices
    images = scanned(decays(50.0 * disc(shape), 45, TSL_MS), threefold(shape, "bump") / 2, 4, zero_fill)
    if zero_fill < 4:  # Smoother noise still casts a doubt, which the registration then lifts.
        assert_cleared_by_the_check(images, TSL_MS)
    still = align(images, TSL_MS, "auto", Run())
    assert (still.images is images, still.misaligned, still.warnings) == (True, None, [])
    images[..., 3] = np.roll(images[..., 3], 9, 0)
    assert align(images, TSL_MS, "auto", Run()).report["corrected"] == [3]


def test_the_check_takes_as_few_calls_for_a_large_series_as_for_a_small_one():
    def calls(images):
        events = []
        align(images, TSL_MS, "auto", run := Run())
        sys.setprofile(lambda frame, event, _: events.append(event))
        align(images, TSL_MS, "auto", run)
        sys.setprofile(None)
        return events.count("call") + events.count("c_call")

    plane = np.abs(SimulatedKnee((256, 256, 1)).series())
    assert max(calls(plane), calls(np.tile(plane, (2, 2, 4, 1)))) < 500


def test_tissue_that_is_not_exponential_is_not_moved_to_make_it_so(measured):
    images, tsl_ms, voxel_mm = MEASURED["knee"]()
    assert_untouched(images[371:499, 304:432], tsl_ms, voxel_mm)


@pytest.mark.external
def test_no_crop_of_the_measured_knee_is_moved(measured):
    images, tsl_ms, voxel_mm = MEASURED["knee"]()
    for x, y in np.random.default_rng(0).integers(100, 380, (4, 2)):
        crop = images[x : x + 128, y : y + 128]
        assert_untouched(crop, tsl_ms, voxel_mm)


@pytest.mark.parametrize(
    "kind", ["noise", "magnitude noise", "smooth noise", "voxels", "voxels of any amplitude"]
)
def test_series_without_structure_are_not_moved(kind):
    rng = np.random.default_rng(0)
    assert_same_maps(structureless(kind, (96, 96, 2), rng), TSL_MS)
    for shape in (10, 10), (16, 40, 3), (12, 12, 12), (32, 32), (48, 48, 16):
        images = structureless(kind, shape, rng)
        assert_untouched(images, TSL_MS)


def test_layers_that_fade_at_different_rates_are_not_taken_for_motion():
    knee = SimulatedKnee((160, 160, 24), [0, 10, 30, 60], lesions=True)
    images = np.abs(knee.series())
    for crop in np.s_[50:112, 80:144], np.s_[62:100, 65:95], np.s_[50:112, 80:144, 3:5]:
        assert_untouched(images[crop], knee.tsl_ms, knee.voxel_mm)


@pytest.mark.parametrize("noise", [0, 0.02, 0.05])
def test_still_series_with_lesions_keep_their_maps(noise):
    for subject in SimulatedKnee((256, 256, 1), lesions=True), subjects.SimulatedLiver():
        assert_same_maps(np.abs(subject.series(noise=noise)), subject.tsl_ms, tuple(subject.voxel_mm))


def test_a_smooth_or_small_series_is_cleared_by_its_decays_and_not_once_it_moves():
    x, y = np.mgrid[-1:1:32j, -1:1:32j][..., None]
    smooth = (1 + np.sin(3 * x) * np.cos(2 * y) / 2) * np.exp(-TSL_MS / (50 + 30 * np.sin(4 * y + x)))
    smooth += np.random.default_rng(0).normal(0, 0.005, smooth.shape)
    for images in smooth, np.abs(SimulatedKnee((64, 64, 1)).series(noise=0.05)):
        assert align(images, TSL_MS, "auto", Run()).warnings == []
        images[..., 3] = ndimage.shift(
            images[..., 3], 1.0 * (np.array(images.shape[:-1]) > 1), mode="nearest"
        )
        assert align(images, TSL_MS, "auto", Run()).warnings


def test_a_cylinder_is_not_turned_about_its_axis_or_slid_along_it():
    x, y, _, shift = np.ogrid[-32:32, -32:32, :12, :3]
    images = np.tanh(20 - np.hypot(x - 2 * shift + 0.5, y + 0.5)) + np.random.default_rng(0).normal(
        1, 0.03, (64, 64, 12, 3)
    )
    moves = subjects.reported_moves(align(images, [0, 1, 2], "auto", Run()).report)
    assert moves[2, :3] == pytest.approx([4, 0, 0], abs=0.1)
    assert moves[2, 3:] == pytest.approx(0, abs=0.3)  # A tenth of a voxel at its rim.


@pytest.mark.parametrize("mode", ["auto", "rigid", "deformable"])
@pytest.mark.parametrize(
    "shape", [(1, 1), (500, 1, 1), (9, 9, 9), (10, 10), (10, 10, 10), (10, 300, 2), (60, 60, 11)]
)
def test_degenerate_series_pass_through(mode, shape):
    one_voxel = np.zeros(shape, bool)
    one_voxel.flat[-1] = True
    for value, mask in (
        (0, None),
        (7, one_voxel),
        (np.nan, None),
        (np.inf, one_voxel),
        (1e300, ~np.ones(shape, bool)),
    ):
        images = np.full((*shape, 3), value)
        result = align(images, [0, 10, 20], mode, Run(), mask=mask)
        assert result.images is images
        assert json.dumps(result.report, allow_nan=False)
        assert bool(result.warnings) == (mode != "auto")


def test_a_thin_stack_is_told_what_cannot_be_seen():
    knee = SimulatedKnee((128, 128, 3), [0, 10, 30])
    (warning,) = align(knee.series(), knee.tsl_ms, "auto", Run()).warnings
    assert "through the slices can be neither seen nor mended" in warning


def test_the_check_does_not_copy_the_series():
    images = structureless("voxels of any amplitude", (512, 512, 1), np.random.default_rng(0)).repeat(10, 2)
    tracemalloc.start()
    align(images, TSL_MS, "auto", Run())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.nbytes / 5
