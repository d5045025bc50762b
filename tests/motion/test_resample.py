"""The resampler, against functions that can be evaluated anywhere."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from scanside.runtime.run import Run
from scanside.t1rho.motion.grid import Grid
from scanside.t1rho.motion.resample import resample as warp
from scanside.t1rho.motion.transform import Joint, Transform

GRID = Grid(np.array([48, 40, 30]), np.array([0.6, 0.8, 2.0]))
CORE = np.s_[12:-12, 12:-12, 9:-9]


def resample(image, grid, move):
    return warp(image, Transform(grid, move[None]), Run())[0]


def random_move(seed):
    return np.random.default_rng(seed).uniform(-1, 1, 6) * np.repeat([2, np.radians(3)], 3)


def voxels_after(move):
    """Where each reference voxel lies in the moved image."""
    from_centre_mm = (np.stack(np.indices(GRID.shape), axis=-1) - GRID.centre) * GRID.voxel_mm
    return (
        from_centre_mm @ Rotation.from_rotvec(move[3:]).as_matrix().T + move[:3]
    ) / GRID.voxel_mm + GRID.centre


@pytest.mark.parametrize("seed", range(4))
def test_fine_detail_keeps_its_amplitude_and_phase(seed):
    move = random_move(seed)
    wave = np.exp(1j * voxels_after(np.zeros(6)) @ [2.0, -1.5, 1.8])
    expected = np.exp(1j * voxels_after(move) @ [2.0, -1.5, 1.8])
    assert np.abs(resample(wave, GRID, move) - expected)[CORE].max() < 0.02


def test_most_of_the_noise_is_kept():
    noise = np.random.default_rng(0).normal(size=GRID.shape)
    assert 0.92 < resample(noise, GRID, random_move(0))[CORE].std() / noise[CORE].std() < 1


def test_magnitudes_stay_positive_beside_an_edge():
    block = np.zeros(GRID.shape)
    block[20:30, 15:25, 10:20] = 1
    assert resample(block, GRID, random_move(1)).min() == 0


def test_a_gap_does_not_disturb_its_neighbours():
    image = np.full(GRID.shape, 5.0)
    image[20:23, 18:21, 14], image[30, :, 20] = np.nan, np.inf
    moved = resample(image, GRID, random_move(2))
    assert np.isnan(moved[CORE]).any()
    assert np.isnan(moved).sum() <= 9 + 40 + 4
    assert moved[~np.isnan(moved)] == pytest.approx(5, rel=1e-5)


@pytest.mark.parametrize("move", [random_move(3), np.array([1.0, 0, 0, 0, 0, 0.03]), np.zeros(6)])
def test_the_view_is_that_of_the_moved_voxels(move):
    voxels = voxels_after(move)
    _, in_view = warp(np.ones(GRID.shape), Transform(GRID, move[None]), Run())
    assert np.array_equal(in_view, ((voxels > -0.5) & (voxels < GRID.shape - 0.5)).all(-1))


def random_bent(seed):
    rng = np.random.default_rng(seed)
    x, _, z = np.ix_(*GRID.lattice())
    joint = Joint(1, 1, GRID.lattice(), 20 + 3 * np.sin(x / 12 + seed) + z / 10)
    moves = np.array([random_move(seed), random_move(seed + 10)])
    return Transform(GRID, moves, (joint,), rng.normal(0, 0.15, (3, 3, 3, 3)).astype(np.float32))


@pytest.mark.parametrize("seed", range(3))
def test_a_deformation_is_followed_as_exactly_as_a_rigid_move(seed):
    bent = random_bent(seed)
    smooth = Transform(GRID, bent.moves[:1], (), 2 * bent.deformation)
    voxels = np.indices(GRID.shape)
    wave, expected = (
        np.exp(1j * np.tensordot([1.5, -1.2, 1.0], at, 1))
        for at in (voxels, voxels + smooth.displacement(GRID.lattice()))
    )
    assert np.abs(warp(wave, smooth, Run())[0] - expected)[CORE].max() < 0.03


@pytest.mark.parametrize("seed", range(8))
def test_a_joint_does_not_fold_however_its_bones_move(seed):
    bent = random_bent(seed)
    field = Transform(GRID, bent.moves, bent.joints).displacement(GRID.lattice())
    slopes = np.stack([np.stack(np.gradient(component), -1) for component in field], -2)
    assert np.linalg.det(slopes + np.eye(3)).min() > 0.1
