"""Bones that move on their own, breathing, and what is left of either."""

import json
import tracemalloc

import numpy as np
import pytest

from scanside.runtime.pool import Pool
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.motion import align
from scanside.t1rho.motion.deformation import deform
from scanside.t1rho.motion.grid import Grid
from scanside.t1rho.motion.patches import intensity
from scanside.t1rho.motion.pyramid import Reference
from scanside.t1rho.motion.transform import Transform
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.status import Status
from tests.motion.subjects import Layers, SimulatedKnee, SimulatedLiver, moved_3d, reported_moves

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KNEE = SimulatedKnee((256, 256, 1), [0, 10, 25, 45])
LIVER = SimulatedLiver()
BREATHS = np.array([0, 0.6, 1, -0.3, 0.8])


def in_last_two(move):
    return np.array([[0] * 6, [0] * 6, move, move], float)


def fitted(images, subject, motion="auto", **extras):
    options = T1rhoOptions(motion=motion, noise="gaussian")
    return fit(images, subject.tsl_ms, options, Run(), voxel_mm=tuple(subject.voxel_mm), **extras)


@pytest.mark.parametrize("move", [[0, 0.5, 0, 0, 0, 0], [3, 1, 0, 0, 0, 2]])
def test_a_tibia_that_moved_alone_is_followed(move):
    layers = Layers(np.abs(KNEE.series()), KNEE.tsl_ms, KNEE.voxel_mm, KNEE.layers())
    moved = np.abs(KNEE.series(tibia_moves=in_last_two(move)))
    plain, result = (layers.fit(moved, motion) for motion in ("none", "auto"))
    before, after = (layers.medians_ms(each) / layers.still_ms - 1 for each in (plain, result))
    assert np.abs(before[2:]).min() > 0.12
    assert after == pytest.approx(0, abs=0.05)
    report = json.loads(json.dumps(result.summary["motion"], allow_nan=False))
    assert (report["corrected"], report["images"][2]["kind"]) == ([2, 3], "bones")
    femur, tibia = sorted(report["images"][2]["bones"], key=lambda bone: bone["centre_voxel"][1])
    assert femur["shift"] == pytest.approx([0, 0, 0], abs=0.15)
    assert tibia["rotation_deg"] == pytest.approx(move[3:], abs=0.2)


@pytest.mark.parametrize("first", [1, 3])
def test_half_a_millimetre_across_the_joint_is_seen_whenever_it_comes(first):
    knee = SimulatedKnee((256, 256, 1), [0, 10, 30, 60])
    layers = Layers(np.abs(knee.series()), knee.tsl_ms, knee.voxel_mm, knee.layers())
    moved = np.abs(knee.series(tibia_moves=np.outer(np.arange(4) >= first, [0.1, 0.49, 0, 0, 0, 0])))
    assert layers.worst_layer(moved, "none") > 0.1
    assert layers.worst_layer(moved) < 0.03


def test_the_layers_of_a_tibia_that_never_rests_are_marked():
    slides = np.pad([[0, 0], [1, 1], [-1, 0.5], [1.5, 0.3]], [(0, 0), (0, 4)])
    result = fitted(np.abs(KNEE.series(tibia_moves=slides)), KNEE)
    marked = result.maps["status"] == Status.MISALIGNED
    assert result.summary["motion"]["corrected"] == [1, 2, 3]
    assert marked[KNEE.layers() == 3].mean() > 0.9
    assert not marked[KNEE.cartilage()].any()


def test_the_measured_tibia_is_followed_across_the_joint(knee_3d):
    moved = moved_3d(knee_3d, in_last_two([0, 0.5, 0, 0, 0, 0]), tibia_only=True)
    assert knee_3d.worst_layer(moved, "none") > 0.5
    assert knee_3d.worst_layer(moved) < 0.05


def test_rigid_follows_the_bone_that_is_masked():
    moves = np.outer([0, 1, 0, 0], [3, 1, 0, 0, 0, 2])
    x, y, _ = KNEE.points_mm
    images, tibia = np.abs(KNEE.series(tibia_moves=moves)), (np.abs(x) < 28) & (y > 18)
    result = align(images, KNEE.tsl_ms, "rigid", Run(), mask=tibia, voxel_mm=KNEE.voxel_mm)
    assert reported_moves(result.report)[1] == pytest.approx(moves[1], abs=0.25)


def test_what_stays_out_of_place_is_marked_and_left_out_of_regions():
    images = np.abs(KNEE.series(tibia_moves=in_last_two([3, 3, 0, 0, 0, 0])))
    femur = (np.abs(KNEE.points_mm[0]) < 28) & (KNEE.points_mm[1] < -10)
    result = fitted(images, KNEE, "rigid", labels=KNEE.layers())
    marked = result.maps["status"] == Status.MISALIGNED
    deep_tibial = result.summary["regions"][2]
    assert marked[KNEE.layers() == 3].mean() > 0.5
    assert marked[femur].mean() < 0.05
    assert np.isfinite(result.maps["t1rho_ms"][marked]).all()
    assert deep_tibial["maps"]["t1rho_ms"]["count"] < 0.5 * deep_tibial["voxels"]
    assert result.summary["motion"]["voxels_misaligned"] == result.summary["status_counts"]["misaligned"]
    assert any("Misalignment is left" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize("deepest_mm", [3, 8])
def test_breathing_is_followed_and_the_lesion_keeps_its_value(deepest_mm):
    still, moved = (np.abs(LIVER.series(each, noise=0.005)) for each in (None, deepest_mm * BREATHS))
    body = still[..., 0] > 0.3
    still_ms, before_ms, after_ms = (
        fitted(images, LIVER, motion).maps["t1rho_ms"]
        for images, motion in ((still, "none"), (moved, "none"), (moved, "auto"))
    )
    before, after = (np.mean(np.abs(ms[body] / still_ms[body] - 1) > 0.1) for ms in (before_ms, after_ms))
    assert before > 0.04
    assert after < before / 4
    lesion = np.hypot(LIVER.points_mm[0] + 70, LIVER.points_mm[1] - 15) < 6
    assert np.median(after_ms[lesion]) == pytest.approx(np.median(still_ms[lesion]), rel=0.02)


def test_a_forced_deformation_does_not_wear_a_lesion_away():
    still = np.abs(LIVER.series(noise=0.005))
    plain, forced = (fitted(still, LIVER, motion) for motion in ("none", "deformable"))
    assert [image["kind"] for image in forced.summary["motion"]["images"][1:]] == ["deformable"] * 4
    lesion = np.hypot(LIVER.points_mm[0] + 70, LIVER.points_mm[1] - 15) < 8
    assert forced.maps["t1rho_ms"][lesion].mean() == pytest.approx(
        plain.maps["t1rho_ms"][lesion].mean(), rel=0.02
    )


def test_a_deformation_does_not_fold_even_without_its_prior(monkeypatch):
    monkeypatch.setattr("scanside.t1rho.motion.deformation._SAMPLES_PER_PATCH", 1e6)
    fixed, unrelated = (intensity(SimulatedLiver(seed=seed).series()[..., 0]) for seed in (0, 1))
    grid = Grid(fixed.shape, LIVER.voxel_mm)
    with np.errstate(all="ignore"):
        found = deform(Reference(fixed, grid, Run()).stages(unrelated[::-1].copy()), Transform(grid))
    (xx, xy), (yx, yy) = map(np.gradient, found.displacement(grid.lattice())[:2, ..., 0])
    assert 0.1 < ((1 + xx) * (1 + yy) - xy * yx).min() < 0.5


def test_threads_change_no_bit_and_the_claim_covers_the_memory():
    images = np.abs(KNEE.series(tibia_moves=in_last_two([2, 1, 0, 0, 0, 0])))
    one = align(images, KNEE.tsl_ms, "deformable", Run(Pool(1)))
    claims = []
    tracemalloc.start()
    shared = align(images, KNEE.tsl_ms, "deformable", Run(claim=claims.append))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(one.images, shared.images)
    assert one.report == shared.report
    assert peak < max(claims)
