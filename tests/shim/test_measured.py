import itertools
import math

import numpy as np
import pytest
from nibabel.affines import from_matvec

from scanside import design_shim
from tests.formats.reading import refused
from tests.formats.scans import nifti
from tests.shim.cases import audit, error_of_the_baseline, mean_cov, shim
from tests.shim.validation import (
    GOALS,
    ROWS,
    against_scipy,
    covs_at_the_baselines_field,
    load,
    shims_with_nulls,
    solve,
)

pytestmark = pytest.mark.usefixtures("measured")
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.name}-{row.mode}")


@each_row
def test_default_shims_match_the_reference_within_their_limits(row):
    b1, mask, vops = load(row.name)
    for used, reference in ((None, row.default), (vops, row.with_vops)):
        if reference:
            result = solve(row, used is not None)
            assert np.mean(covs_at_the_baselines_field(row, used)) <= 1.02 * reference[0]
            assert shims_with_nulls(result) <= reference[1]
            assert np.mean([entry.baseline.cov for entry in result.shims]) == pytest.approx(
                row.baseline, abs=6e-4
            )
            audit(result, b1, mask, used)


@each_row
def test_mls_matches_the_reference(row):
    assert mean_cov(solve(row, method="mls", max_power_ratio=math.inf)) <= 1.02 * row.plain_mls


@each_row
def test_scale_and_voxel_phases_change_nothing(row):
    b1, mask, _ = load(row.name)
    phases = np.exp(7j * np.random.default_rng(0).random((*mask.shape, 1)))
    turned = shim((1234.5 * b1 * phases).astype(b1.dtype), mask=mask, mode=row.mode)
    assert mean_cov(turned) == pytest.approx(mean_cov(solve(row)), rel=1e-3)


@pytest.mark.parametrize("goal", GOALS)
def test_other_goals_match_scipy_on_the_heart(goal):
    cardiac = next(row for row in ROWS if row.name == "cardiac")
    assert max(against_scipy(cardiac, goal, starts=4)) <= 1.01


def test_weak_channels_are_named_only_where_there_are_some():
    assert shim(load("dead-channels")[0]).weak_channels == [1, 2, 3]
    for row in ROWS:
        assert solve(row).weak_channels == [], row


def test_the_head_by_slice_reaches_its_target_whichever_way_its_grid_lies(measured):
    b1, mask, _ = load("head-7t")
    baseline = np.load(measured / "b1" / "head-7t" / "scanner_default.npz")["weights"]
    covs = []
    for x, y, axes in itertools.product((1, -1), (1, -1), ((0, 1), (1, 0))):
        turned = (np.moveaxis(array[::x, ::y], (0, 1), axes) for array in (b1, mask))
        result = design_shim(*turned, mode="slice", baseline=baseline)
        covs.append([shim.metrics.cov for shim in result.shims])
    assert (np.max(covs, axis=0) / np.min(covs, axis=0)).max() < 1 + 1e-9
    assert result.overall.rmse <= 0.165 * result.target
    assert shims_with_nulls(result) == 0
    assert all(shim.metrics.rmse <= error_of_the_baseline(result, shim) for shim in result.shims)


def test_no_weight_rests_on_a_guess_of_the_slices_direction(measured):
    folder = measured / "b1" / "spine-coil"
    files = sorted(folder.glob("axial_TB1TFL.*"))
    drawn = design_shim(files, folder / "axial_mask.nii.gz")
    assert not any("dcm2niix" in warning for warning in drawn.warnings)
    # One slice further back, the mask meets the maps whichever way they run.
    moved = nifti(drawn.mask.astype(np.uint8), drawn.affine @ from_matvec(np.eye(3), [0, 0, -1]))
    for part in ("mask", "voxel_weights"):
        refused(f"^slice_numbering: .* {part} meets other voxels", design_shim, files, **{part: moved})
    ways = [design_shim(files, moved, slice_numbering=way) for way in ("default", "reversed")]
    assert [way.shims[0].slices for way in ways] == [[0, 1, 2, 3], [0, 1]]
