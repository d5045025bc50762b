import numpy as np
import pytest
from scipy import ndimage, signal

from scanside import samples
from scanside.ptx import masks as finder
from scanside.ptx.maps import Maps
from scanside.runtime.run import Run
from tests.measured import b1_set


def body_mask(b1):
    maps = Maps(b1)
    return finder.body_mask(maps, maps.has_signal(Run()), Run())


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def complex_noise(shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(np.complex64)


@pytest.mark.parametrize("channels", [2, 8, 32])
def test_the_head_is_found_even_in_noise_stronger_than_its_field(channels):
    head = samples.head(channels=channels)
    loud_air = np.where(head.mask[..., None], head.b1, 30 * complex_noise(head.b1.shape))
    assert dice(body_mask(loud_air), head.mask) > 0.97


def test_scale_voxel_phase_and_a_lost_channel_change_nothing():
    b1 = samples.head().b1
    phase = np.exp(1j * np.angle(complex_noise((*b1.shape[:3], 1))))
    assert np.array_equal(body_mask(1e-7 * b1 * phase), body_mask(b1))
    with_nan, with_zero = b1.copy(), b1.copy()
    with_nan[..., 2], with_zero[..., 2] = np.nan, 0
    assert np.array_equal(body_mask(with_nan), body_mask(with_zero))


def test_noise_holds_no_body():
    assert not body_mask(complex_noise((64, 64, 8, 8))).any()


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_measured_head(measured, noise):
    b1, mask, _ = b1_set("head-7t")
    sigma = noise * np.median(np.abs(b1[b1 != 0]))
    assert dice(body_mask(np.where(b1 == 0, sigma * complex_noise(b1.shape), b1)), mask) >= 0.93


def test_the_measured_heart_is_kept(measured):
    b1, heart, _ = b1_set("cardiac")
    assert body_mask(b1[:, :, None])[heart].mean() >= 0.95


@pytest.mark.parametrize("order", [(3, 2, 1, 0), (2, 0, 3, 1)])
def test_the_maps_memory_order_changes_nothing(order):
    b1 = samples.head((90, 70, 24)).b1
    stored = np.ascontiguousarray(b1.transpose(order)).transpose(np.argsort(order))
    assert np.array_equal(body_mask(stored), body_mask(b1))


INTERPOLATIONS = {
    "repeated": lambda b1, times: b1.repeat(times, 0).repeat(times, 1),
    "linear": lambda b1, times: ndimage.zoom(
        b1, (times, times, 1, 1), order=1, mode="nearest", grid_mode=True
    ),
    "zero-filled": lambda b1, times: signal.resample(
        signal.resample(b1, times * len(b1)), times * len(b1), axis=1
    ),
}


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(("matrix", "times"), [(32, 2), (64, 2), (64, 4), (96, 3)])
def test_interpolated_noise_is_not_taken_for_the_body(interpolation, matrix, times):
    head = samples.head((matrix, matrix, 2))
    air = np.abs(head.b1[head.mask]).mean() * complex_noise(head.b1.shape)
    b1 = INTERPOLATIONS[interpolation](np.where(head.mask[..., None], head.b1, air), times)
    assert dice(body_mask(b1), INTERPOLATIONS["repeated"](head.mask, times)) > 0.95
