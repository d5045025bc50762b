import numpy as np
import pytest

from scanside.errors import InputError, LimitError
from scanside.shim.options import ShimOptions
from tests.shim.cases import random_vops, ring_maps, shim

B1, MASK = ring_maps()
VOPS = random_vops(0, 5, 8)
NOISE = np.random.default_rng(0).normal(size=(20, 20, 1, 16)).view(complex)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"b1": B1[0, 0]}, "b1: has shape"),
        ({"b1": B1[:0]}, "b1: has shape"),
        ({"b1": np.abs(B1)}, "b1: is real-valued"),
        ({"b1": B1[..., :1]}, "b1: .* channel count is 1"),
        ({"b1": np.tile(B1, 9)}, "b1: .* channel count is 72"),
        ({"b1": B1 * np.nan}, "b1: is 0 or NaN in every voxel"),
        ({"b1": B1 * 1e200}, "b1: has a size of about"),
        ({"b1": B1 * 1e-200}, "b1: has a size of about"),
        ({"b1": B1.astype(object)}, "b1: holds object values"),
        ({"b1": NOISE, "mask": None}, "mask: none was sent"),
        ({"mask": MASK & False}, "mask: is empty"),
        ({"mask": MASK * np.nan}, "mask: is empty"),
        ({"mask": MASK[:, :, 0]}, "mask: has shape"),
        ({"mask": MASK.T}, "mask: has shape"),
        ({"b1": B1 * ~MASK[..., None]}, "mask: holds no voxel where the maps have signal"),
        ({"vops": VOPS[:, :7, :7]}, "vops: has shape"),
        ({"vops": VOPS[:0]}, "vops: has shape"),
        ({"vops": np.triu(VOPS)}, "vops: matrix 0 is far from Hermitian"),
        ({"vops": VOPS * [[[1]], [[1]], [[1e-6j]], [[1]], [[1]]]}, "vops: matrix 2 is far from Hermitian"),
        ({"vops": VOPS * np.nan}, "vops: holds NaN"),
        ({"vops": 0 * VOPS}, "vops: is 0 throughout"),
        ({"vops": -VOPS}, "vops: gives the baseline no SAR"),
        ({"global_q": VOPS}, "global_q: holds 5"),
        ({"baseline": np.ones(7)}, "baseline: has shape"),
        ({"baseline": np.zeros(8)}, "baseline: is 0 on every channel"),
        ({"baseline": np.full(8, np.inf)}, "baseline: holds NaN or infinite"),
        ({"weights": np.ones((2, 8))}, "weights: has 2 rows"),
        ({"weights": [[1, 2], [3]]}, "weights: has rows of different lengths"),
        ({"weights": np.ones(8), "phase_only": True}, "phase_only: shapes a design"),
        ({"voxel_weights": -1.0 * MASK}, "voxel_weights: is negative"),
        ({"voxel_weights": MASK * np.nan}, "voxel_weights: holds NaN"),
        ({"target_map": MASK * [1, 0, 1], "mode": "slice"}, "target_map: wants no field in slice 1"),
        ({"b1": np.abs(B1) + 0j}, "b1: its channels have the same phase"),
        ({"b1": np.abs(B1) * np.exp(-3j)}, "b1: its channels have the same phase"),
        ({"target": 1e300}, "target: "),
        ({"max_local_sar": 10}, "max_local_sar: needs local SAR"),
        ({"objective": "sar-efficiency"}, "objective: needs local SAR"),
        ({"tradeoff": "sar"}, "tradeoff: needs local SAR"),
        ({"max_global_sar": 2}, "max_global_sar: needs the global SAR matrix"),
        ({"max_amplitude": "1, 2, 3"}, "max_amplitude: has 3 values for 8 channels"),
        ({"channels_off": 9}, "channels_off: names channel 9"),
        ({"channels_off": range(1, 9)}, "channels_off: names every channel"),
        ({"mode": "multislice", "multiband": 4}, "multiband: is 4"),
        ({"mode": "multislice", "slice_groups": "0-3"}, "slice_groups: names slice 3"),
    ],
)
def test_bad_arrays_get_a_message_that_names_them(given, message):
    with pytest.raises(InputError, match=f"^{message}"):
        shim(**{"b1": B1, "mask": MASK} | given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_power_ratio": "0"}, "max_power_ratio: must be above 0"),
        ({"max_sar_ratio": "nan"}, "max_sar_ratio: is NaN"),
        ({"max_amplitude": "1, -1"}, "max_amplitude: must be above 0"),
        ({"max_amplitude": ""}, "max_amplitude: "),
        ({"target": "inf"}, "target: "),
        ({"channels_off": "0"}, "channels_off: channels are counted from 1"),
        ({"multiband": 2}, "multiband: has no effect in mode volume"),
        ({"mode": "multislice", "multiband": 2, "slice_groups": "0"}, "multiband: cannot be combined"),
        ({"mode": "multislice", "slice_groups": "0-2; 2"}, "slice_groups: slice 2 is named more than once"),
        ({"mode": "multislice", "slice_groups": "3-1"}, "slice_groups: the range 3-1 runs backwards"),
        ({"mode": "multislice", "slice_groups": "0-999999999"}, "slice_groups: the range"),
        ({"tradeoff": "power", "objective": "efficiency"}, "tradeoff: is a curve of CoV"),
    ],
)
def test_bad_options_get_a_message_that_names_them(given, message):
    with pytest.raises(InputError, match=f"^{message}"):
        ShimOptions.parse(given)


@pytest.mark.parametrize(
    "text", ["0-2; 4,6", "[[0, 1, 2], [4, 6]]", "0 1 2 | 4 6", "0 - 2\n4, 6\n", "(0,1,2),(4,6)"]
)
def test_slice_groups_read_as_people_type_them(text):
    assert ShimOptions.parse({"mode": "multislice", "slice_groups": text}).slice_groups == ((0, 1, 2), (4, 6))


def test_a_baseline_that_cancels_is_refused_with_its_region():
    b1 = B1.copy()
    b1[:, :, 2, 1] = 0.98 * b1[:, :, 2, 0]
    with pytest.raises(InputError, match=r"^baseline: all but cancels in slice 2 "):
        shim(b1, mask=MASK, mode="slice", baseline=[1, -1, 0, 0, 0, 0, 0, 0])


def test_too_many_vops_are_refused(site):
    site(max_vops=4)
    with pytest.raises(LimitError, match=r"^vops: has 5 matrices"):
        shim(B1, mask=MASK, vops=VOPS)
