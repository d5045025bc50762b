"""The resampler, against functions that can be evaluated anywhere."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from scanside.t1rho.motion.grid import Grid
from scanside.t1rho.motion.resample import in_view, resample

GRID = Grid(np.array([48, 40, 30]), np.array([0.6, 0.8, 2.0]))
CORE = np.s_[12:-12, 12:-12, 9:-9]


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
    assert np.array_equal(in_view(GRID, move), ((voxels > -0.5) & (voxels < GRID.shape - 0.5)).all(-1))
