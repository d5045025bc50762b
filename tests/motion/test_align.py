"""What `align` finds, corrects and reports."""

import json
import threading

import numpy as np
import pytest

from scanside.errors import StoppedError
from scanside.runtime.pool import Pool
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.motion import align
from scanside.t1rho.motion.decay import decay_groups
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.status import Status
from tests import measured as measured_sets
from tests.motion import subjects
from tests.motion.subjects import KNEE_VOXEL_MM, SimulatedKnee, move_errors, random_moves, reported_moves

SLICE = SimulatedKnee((192, 192, 1), [0, 10, 25, 45])
SLICE_MOVES = np.array(
    [[0, 0, 0, 0, 0, 0], [2, -1, 0, 0, 0, 1.5], [0, 0, 0, 0, 0, 0], [-1, 2.5, 0, 0, 0, -1]]
)


@pytest.fixture(scope="module")
def moved_slice():
    return np.abs(SLICE.series(SLICE_MOVES))


def aligned(images, mode="auto", subject=SLICE, **extras):
    return align(images, subject.tsl_ms, mode, Run(), voxel_mm=subject.voxel_mm, **extras)


def mono(images, tsl_ms, voxel_mm, motion="auto"):
    return fit(images, tsl_ms, T1rhoOptions(motion=motion), Run(), voxel_mm=tuple(voxel_mm))


@pytest.mark.parametrize("threads", [1, 3])
def test_the_fit_that_starts_beside_the_check_is_dropped_even_if_it_ends_first(
    moved_slice, threads, monkeypatch
):
    def slow_align(*arguments, **extras):
        fitted.wait(60 if threads > 1 else 0)
        return align(*arguments, **extras)

    fitted, corrected = threading.Event(), aligned(moved_slice)
    run = Run(
        Pool(threads), progress=lambda stage, done, total: stage == "fit" and done == total and fitted.set()
    )
    monkeypatch.setattr("scanside.t1rho.motion.align", slow_align)
    found = fit(moved_slice, SLICE.tsl_ms, T1rhoOptions(), run, voxel_mm=tuple(SLICE.voxel_mm))
    expected = fit(corrected.images, SLICE.tsl_ms, T1rhoOptions(motion="none"), Run(), mask=corrected.inside)
    assert found.summary["motion"]["corrected"] == [1, 3]
    for name, values in expected.maps.items():
        np.testing.assert_array_equal(found.maps[name], values)


def assert_found(report, moves, tolerance=0.1):
    assert move_errors(reported_moves(report), moves).max() < tolerance


def warns(alignment, words):
    return any(words in warning for warning in alignment.warnings)


def assert_cartilage_comes_back(still, moved, moves, tsl_ms, voxel_mm, cartilage):
    fits = [
        mono(images, tsl_ms, voxel_mm, motion)
        for images, motion in [(still, "none"), (moved, "auto"), (moved, "none")]
    ]
    unmoved, corrected, uncorrected = (np.nanmedian(each.maps["t1rho_ms"][cartilage]) for each in fits)
    assert_found(fits[1].summary["motion"], moves)
    assert corrected == pytest.approx(unmoved, rel=0.02)
    assert uncorrected != pytest.approx(unmoved, rel=0.04)


@pytest.mark.external
def test_the_simulated_knee_is_followed_in_3d():
    knee = SimulatedKnee((192, 192, 24), [0, 10, 30, 60])
    moves = random_moves(np.random.default_rng(100), 4)
    still, moved = np.abs(knee.series()), np.abs(knee.series(moves))
    assert_cartilage_comes_back(still, moved, moves, knee.tsl_ms, knee.voxel_mm, knee.cartilage())


@pytest.mark.parametrize("seed", [100])
def test_the_measured_knee_is_followed(measured, seed):
    images, tsl_ms = measured_sets.knee()
    moves = random_moves(np.random.default_rng(seed), 4, in_plane=True)
    moved = subjects.moved_in_plane(images, moves, KNEE_VOXEL_MM)
    assert_cartilage_comes_back(images, moved, moves, tsl_ms, KNEE_VOXEL_MM, subjects.knee_cartilage(images))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("voxels", [1, -25])
def test_a_shift_of_the_measured_knees_faintest_image_is_found(measured, axis, voxels):
    images, tsl_ms = measured_sets.knee()
    images[..., 3] = np.roll(images[..., 3], voxels, axis)
    report = align(images[:, :, 1], tsl_ms, "auto", Run()).report
    assert report["corrected"] == [3]
    assert report["images"][3]["shift"] == pytest.approx(voxels * np.eye(3)[axis], abs=0.3)


def test_auto_corrects_only_what_moved_and_says_so(moved_slice):
    before = moved_slice.copy()
    result = aligned(moved_slice)
    report = json.loads(json.dumps(result.report, allow_nan=False))
    assert [image["state"] for image in report["images"]] == ["reference", "corrected", "still", "corrected"]
    assert (report["corrected"], report["dimensions"], report["unit"]) == ([1, 3], 2, "mm")
    assert_found(report, SLICE_MOVES)
    assert np.array_equal(result.images[..., [0, 2]], before[..., [0, 2]])
    assert np.array_equal(moved_slice, before)
    assert warns(result, "corrected in the images at 10, 45 ms")
    assert warns(result, "in the plane only")
    assert not warns(result, "Misalignment")


@pytest.mark.parametrize(("voxels", "corrected"), [(0.02, []), (0.2, [2, 3]), (-0.2, [2, 3])])
def test_auto_corrects_a_fifth_of_a_voxel_and_leaves_what_would_change_nothing(voxels, corrected):
    moves = np.zeros((4, 6))
    moves[2:, 0] = voxels * SLICE.voxel_mm[0]
    assert aligned(np.abs(SLICE.series(moves, noise=0.01))).report["corrected"] == corrected


@pytest.mark.parametrize("shift_mm", [0.05, -0.14])
def test_a_slight_shift_of_the_measured_knee_changes_no_layer(knee_3d, shift_mm):
    moves = np.zeros((4, 6))
    moves[2:, 1] = shift_mm
    moved = subjects.moved_in_plane(knee_3d.images, moves, np.array(KNEE_VOXEL_MM))
    assert knee_3d.worst_layer(moved, "none") > 0.04
    assert knee_3d.worst_layer(moved) < 0.03


def test_echoes_of_one_excitation_move_only_together(moved_slice):
    for mode in "auto", "rigid", "deformable":
        result = aligned(moved_slice, mode, excitations=[7, 7, 7, 7])
        assert result.images is moved_slice
        assert [image["state"] for image in result.report["images"]] == ["reference", "echo", "echo", "echo"]
    pairs = aligned(np.abs(SLICE.series(SLICE_MOVES[[0, 1, 0, 1]])), excitations=[0, 1, 0, 1]).report
    assert pairs["corrected"] == [1, 3]
    assert pairs["images"][1]["shift"] == pairs["images"][3]["shift"] == pytest.approx([2, -1, 0], abs=0.1)


def test_each_decay_of_a_protocol_is_judged_alone():
    mapss = Protocol(np.array([0.0, 10, 40, 80, 0, 0]), t2_prep_ms=np.array([0.0, 0, 0, 0, 13, 26]))
    assert decay_groups(mapss, range(6)) == [[0, 1, 2, 3], [0, 4, 5]]
    hz = np.array([0.0, 500, 500, 100, 100, 900])
    dispersion = Protocol(np.array([0.0, 10, 40, 10, 40, 10]), spin_lock_hz=hz)
    assert decay_groups(dispersion, range(6)) == [[0, 1, 2], [0, 3, 4]]


def test_rigid_corrects_every_image_and_none_looks_at_none(moved_slice):
    assert aligned(moved_slice, "rigid").report["corrected"] == [1, 2, 3]
    untouched = aligned(moved_slice, "none")
    assert untouched.images is moved_slice
    assert (untouched.inside, untouched.warnings, untouched.report["images"]) == (None, [], [])


def test_the_reference_is_the_first_image_of_the_shortest_time(moved_slice):
    order = [3, 0, 1, 0, 2]
    report = align(
        moved_slice[..., order], SLICE.tsl_ms[order], "auto", Run(), voxel_mm=SLICE.voxel_mm
    ).report
    assert (report["reference"], report["reference_tsl_ms"], report["corrected"]) == (1, 0, [0, 2])
    assert_found(report, SLICE_MOVES[order])


def test_contrast_may_turn_over(moved_slice):
    images = moved_slice[..., [0, 1, 2]]
    images[..., 1:] = 1.5 - images[..., 1:]
    result = align(images, [0, 10, 10], "auto", Run(), voxel_mm=SLICE.voxel_mm)
    assert_found(result.report, SLICE_MOVES[:3])
    assert not warns(result, "Misalignment")


def test_two_images_are_enough(moved_slice):
    report = align(moved_slice[..., :2], [0, 10], "auto", Run(), voxel_mm=SLICE.voxel_mm).report
    assert_found(report, SLICE_MOVES[:2])


@pytest.mark.parametrize("voxel_mm", [None, (0, 0, 0), (1, np.nan, 1)])
def test_without_geometry_shifts_are_in_voxels(moved_slice, voxel_mm):
    report = align(moved_slice, SLICE.tsl_ms, "auto", Run(), voxel_mm=voxel_mm).report
    assert report["unit"] == "voxel"
    assert report["images"][1]["shift"] == pytest.approx(SLICE_MOVES[1, :3] / SLICE.voxel_mm, abs=0.1)


@pytest.mark.parametrize(
    "stored",
    [
        lambda images: (1000 * images).astype(np.int16),
        lambda images: np.asfortranarray(1000 * images).astype(">u2"),
        lambda images: images.astype(np.float16),
        lambda images: images.astype(float) * 1e-9,
        lambda images: images * 1e9,
        lambda images: images * np.exp(0.3j * np.arange(192))[:, None, None, None],
        lambda images: images[::-1].copy()[::-1, :, 0],
    ],
    ids=["int16", "big-endian Fortran", "float16", "tiny", "huge", "complex", "reversed 2D view"],
)
def test_storage_does_not_matter(moved_slice, stored):
    images = stored(moved_slice)
    result = aligned(images)
    assert_found(result.report, SLICE_MOVES)
    assert result.images.shape == images.shape
    assert result.inside.shape == images.shape[:-1]
    assert np.iscomplexobj(result.images) == np.iscomplexobj(images)


def test_the_slices_may_run_along_any_axis(moved_slice):
    turned = moved_slice.transpose(2, 0, 1, 3)
    report = align(turned, SLICE.tsl_ms, "auto", Run(), voxel_mm=np.roll(SLICE.voxel_mm, 1)).report
    assert_found(report, SLICE_MOVES[:, [2, 0, 1, 5, 3, 4]])


def test_a_nan_spoils_one_voxel(moved_slice):
    images = moved_slice.copy()
    images[96, 100, 0, 1], images[60, 80, 0, 0] = np.nan, np.inf
    result = aligned(images)
    assert_found(result.report, SLICE_MOVES)
    assert (~np.isfinite(result.images)).sum((0, 1, 2)).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("blank", [0, np.nan])
def test_the_edge_of_a_mask_applied_to_all_images_does_not_hide_motion(moved_slice, blank):
    within = np.hypot(*SLICE.points_mm[:2]) < 52
    assert_found(aligned(np.where(within[..., None], moved_slice, blank)).report, SLICE_MOVES, 0.3)


def test_voxels_that_left_the_view_are_not_fitted(moved_slice):
    images = moved_slice[:, :, :, [0, 0, 0]] * np.float32([1, 0.8, 0.6])
    images[..., 1] = np.roll(images[..., 1], 4, axis=1)
    result = mono(images, [0, 10, 20], SLICE.voxel_mm)
    left = result.maps["status"] == Status.NOT_FITTED
    assert left[:, -4:].all()
    assert result.summary["motion"]["voxels_outside"] == left.sum() == 4 * 192


@pytest.mark.external
def test_a_knee_that_moved_whole_is_not_said_to_be_bent():
    knee = SimulatedKnee((128, 128, 24), [0, 20, 60])
    images = np.abs(knee.series(random_moves(np.random.default_rng(0), 3)))
    (warning,) = align(images, knee.tsl_ms, "auto", Run(), voxel_mm=knee.voxel_mm).warnings
    assert "was corrected in the images at 20, 60 ms. " in warning


def test_an_image_of_something_else_is_left_alone_with_a_warning(moved_slice):
    images = moved_slice.copy()
    images[..., 2] = np.roll(images[::-1, :, :, 2].swapaxes(0, 1), 40, 0)
    result = aligned(images)
    assert result.report["images"][2]["state"] == "unmeasured"
    assert np.array_equal(result.images[..., 2], images[..., 2])
    assert warns(result, "could not be measured or corrected in the image at 25 ms")


def test_the_thread_count_changes_no_bit(moved_slice):
    one, three = (align(moved_slice, SLICE.tsl_ms, "rigid", Run(Pool(threads))) for threads in (1, 3))
    assert np.array_equal(one.images, three.images)
    assert one.report == three.report


def test_a_cancelled_request_stops(moved_slice):
    run = Run()
    run.progress = lambda *_: run.cancelled.set()
    with pytest.raises(StoppedError):
        align(moved_slice, SLICE.tsl_ms, "auto", run)
