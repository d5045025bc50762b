import json

import numpy as np
import pytest

from scanside import samples
from scanside.errors import StoppedError
from scanside.ptx.baseline import estimate_baseline
from scanside.runtime.pool import Pool
from scanside.runtime.run import Run
from scanside.shim.region.metrics import null_mask
from scanside.shim.search import refine
from scanside.shim.search.screen import screen
from tests.calls import count_calls
from tests.shim import cases
from tests.shim.cases import audit, mean_cov, random_vops, ring_maps, shim


def driven(result):
    return np.array([entry.weights for entry in result.shims])


def test_a_field_that_can_be_flat_is_made_flat():
    b1, mask = ring_maps(channels=4, slices=1)
    truth = np.array([1, 1j, -0.5, 0.8 - 0.3j])
    b1 /= np.abs(b1 @ truth)[..., None]
    result = shim(b1, mask=mask, max_power_ratio="inf")
    assert result.overall.cov < 1e-4
    assert abs(np.vdot(truth, driven(result)[0])) / np.linalg.norm(truth) == pytest.approx(
        result.shims[0].scale, rel=1e-6
    )


@pytest.mark.parametrize("method", ["hybrid", "mls"])
@pytest.mark.parametrize("scale", [1e-30, 1e-7, 3.0, 1e7, 1e30])
def test_scale_and_phases_of_voxels_and_channels_change_nothing(method, scale):
    b1, mask = ring_maps()
    random = np.random.default_rng(0)
    turned = b1 * scale * np.exp(7j * random.random((*mask.shape, 1))) * np.exp(7j * random.random(8))
    expected = mean_cov(shim(b1, mask=mask, mode="slice", method=method))
    assert mean_cov(
        shim(turned.astype(np.complex64), mask=mask, mode="slice", method=method)
    ) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("method", ["hybrid", "cnn", "mls"])
def test_thread_count_and_memory_layout_change_no_bit(method):
    b1, mask = ring_maps(slices=12)
    given = {"mask": mask, "vops": random_vops(0, 30, 8), "mode": "slice", "method": method}
    expected = driven(shim(b1, Run(pool=Pool(1)), **given))
    channels_first = np.moveaxis(np.ascontiguousarray(np.moveaxis(b1, 3, 0)), 0, 3)
    channels_first.flags.writeable = False
    for layout in (b1, np.asfortranarray(b1), channels_first, b1[::-1].copy()[::-1], b1.astype(">c16")):
        np.testing.assert_array_equal(driven(shim(layout, Run(pool=Pool(3)), **given)), expected)


def test_the_estimated_baseline_adds_up_at_the_centre_whatever_the_mask():
    b1, mask = ring_maps(size=21)
    patch = b1[8:13, 8:13, 1].reshape(-1, 8)
    expected = np.exp(1j * np.angle(np.linalg.svd(patch)[2][0].conj())) / np.sqrt(8)
    mask[:12] = False
    result = shim(b1, mask=mask)
    assert abs(np.vdot(expected, result.baseline.weights)) == pytest.approx(1)
    np.testing.assert_allclose(result.baseline.magnitude, 8**-0.5)
    assert result.baseline.estimated
    assert any("baseline was estimated" in warning for warning in result.warnings)


def test_a_hollow_object_takes_its_baseline_from_the_nearest_signal():
    b1, _ = ring_maps(size=21, slices=1)
    b1[4:16, 3:18] = 0
    patch = b1[14:19, 8:13, 0].reshape(-1, 8)
    expected = np.exp(1j * np.angle(np.linalg.svd(patch)[2][0].conj())) / np.sqrt(8)
    assert abs(np.vdot(expected, estimate_baseline(b1))) == pytest.approx(1)


def test_a_given_baseline_sets_the_drive_unit_and_the_default_target():
    b1, mask = ring_maps()
    volts = 120 * estimate_baseline(b1)
    result = shim(b1, mask=mask, baseline=volts)
    assert result.target == pytest.approx(np.abs(b1 @ volts)[mask].mean())
    np.testing.assert_allclose(result.baseline.weights, volts)
    assert not any("estimated" in warning for warning in result.warnings)
    doubled = shim(b1, mask=mask, baseline=volts, target=2 * result.target)
    np.testing.assert_allclose(driven(doubled), 2 * driven(result), rtol=1e-6)


def test_the_common_phase_follows_the_baseline():
    b1, mask = ring_maps()
    result = shim(b1, mask=mask, mode="slice")
    for index, entry in enumerate(result.shims):
        rows = b1[:, :, index][mask[:, :, index]]
        assert abs(np.angle(np.vdot(rows @ result.baseline.weights, rows @ entry.weights))) < 1e-5


@pytest.mark.parametrize(
    ("given", "slices"),
    [
        ({"mode": "volume"}, [[0, 2, 3, 5]]),
        ({"mode": "slice"}, [[0], [2], [3], [5]]),
        ({"mode": "multislice"}, [[0, 3], [2, 5]]),
        ({"mode": "multislice", "multiband": 3}, [[0, 2], [3, 5]]),
        ({"mode": "multislice", "slice_groups": "5, 0; 1-3"}, [[0, 5], [2, 3]]),
        ({"mode": "multislice", "slice_groups": [[0, 2]]}, [[0, 2]]),
    ],
)
def test_modes_group_the_slices_that_have_voxels(given, slices):
    b1, mask = ring_maps(slices=6)
    mask[:, :, [1, 4]] = False
    result = shim(b1, mask=mask, **given)
    assert [entry.slices for entry in result.shims] == slices
    audit(result, b1, mask)
    assert any("No group holds slices 3, 5" in text for text in result.warnings) == (slices == [[0, 2]])


def test_one_slice_may_come_without_a_z_axis():
    b1, mask = ring_maps(slices=1)
    np.testing.assert_array_equal(driven(shim(b1[:, :, 0], mask=mask[:, :, 0])), driven(shim(b1, mask=mask)))


def test_with_no_mask_the_body_is_found():
    b1, mask = ring_maps(size=40)
    noise = np.random.default_rng(0).normal(size=(*mask.shape, 16)).view(complex)
    found = shim(np.where(mask[..., None], b1, noise)).mask
    assert (found != mask).sum() < 0.1 * mask.sum()


@pytest.mark.parametrize("bad", [np.nan, np.inf, complex(1, -np.inf)])
def test_a_value_that_is_not_finite_is_no_field_from_that_channel(bad):
    b1, mask = ring_maps()
    clean = b1.copy()
    for image, value in ((b1, bad), (clean, 0)):
        image[9:11, 9:11, 1, 3] = image[6, 6:9, 0] = value
    result = shim(b1, mask=mask)
    assert (result.voxels_without_signal, result.voxels) == (3, mask.sum() - 3)
    np.testing.assert_allclose(driven(result), driven(shim(clean, mask=mask)), atol=1e-3)
    audit(result, clean, mask)


@pytest.mark.parametrize("method", ["hybrid", "cnn", "mls"])
def test_a_region_with_fewer_voxels_than_channels_is_still_shimmed(method):
    b1, mask = ring_maps()
    mask[:, :, 0] = False
    mask[10, 8:13, 0] = True
    result = shim(b1, mask=mask, mode="slice", method=method)
    assert method == "cnn" or result.shims[0].metrics.cov < 0.1 * result.shims[0].baseline.cov
    assert any("fewer voxels than channels in slice 0," in warning for warning in result.warnings)
    assert method == "cnn" or result.shims[1].metrics.cov < result.shims[1].baseline.cov
    audit(result, b1, mask)


@pytest.mark.parametrize("method", ["hybrid", "cnn", "mls"])
def test_dead_and_weak_channels_are_named(method):
    b1, mask = ring_maps()
    b1[..., 2], b1[:, :, 0, 4] = np.nan, 0
    b1[..., 6] *= 0.1
    result = shim(b1, mask=mask, mode="slice", method=method, vops=random_vops(0, 40, 8), max_sar_ratio=1.5)
    assert (result.dead_channels, result.weak_channels) == ([3, 5], [7])
    assert not driven(result)[:, 2].any()
    assert [weight != 0 for weight in driven(result)[:, 4]] == [False, True, True]
    text = " ".join(result.warnings)
    assert "Channel 3 has no field in the mask" in text
    assert "Channel 5 has no field in slice 0" in text
    assert "Channel 7 is very weak" in text


def test_channels_that_depend_on_each_other_share_the_load():
    b1, mask = ring_maps(channels=4)
    twice = np.concatenate([b1, 1j * b1], axis=3)
    lifted = {"mask": mask, "objective": "cov", "max_power_ratio": "inf"}
    result = shim(twice, **lifted)
    assert result.overall.cov == pytest.approx(shim(b1, **lifted).overall.cov, rel=1e-3)
    np.testing.assert_allclose(*result.shims[0].magnitude.reshape(2, 4), atol=0.02)


def test_fields_for_pictures_are_those_of_the_weights():
    b1, mask = ring_maps()
    mask[:, :, 2] = False
    result = shim(b1, mask=mask, mode="slice")
    np.testing.assert_allclose(result.field()[:, :, 1], np.abs(b1[:, :, 1] @ driven(result)[1]), rtol=1e-6)
    assert np.isnan(result.field()[:, :, 2]).all()
    np.testing.assert_allclose(result.baseline_field(), np.abs(b1 @ result.baseline.weights), rtol=1e-6)


def test_the_reply_is_plain_json():
    b1, mask = ring_maps()
    reply = json.loads(json.dumps(shim(b1, mask=mask, max_power_ratio="inf").reply(), allow_nan=False))
    assert reply["options"]["max_power_ratio"] == "inf"
    assert (reply["method"], reply["overall"]["sar_ratio"]) == ("hybrid", None)
    assert reply["model"].startswith("shim-any@")
    assert reply["timing_ms"]["total"] > 0


def test_nulls_are_counted_as_scipy_opens_them():
    field = np.random.default_rng(0).choice([0.1, 1, 9], (15, 12, 3), p=[0.7, 0.1, 0.2])
    assert (
        null_mask(field < 0.6 * field.mean()).sum()
        == cases.count_nulls(field, np.ones(field.shape, bool))
        > 0
    )


def test_a_region_is_cancelled_between_starts_and_batches_change_nothing(monkeypatch):
    b1, mask = ring_maps()
    whole = shim(b1, mask=mask, phase_only=True)
    monkeypatch.setattr(refine, "_BATCH_WORK", 1)
    np.testing.assert_array_equal(driven(shim(b1, mask=mask, phase_only=True)), driven(whole))

    run, kernel, batches = Run(Pool(1)), refine._descend_queued, []

    def cancelling(*arguments):
        batches.append(kernel(*arguments))
        run.cancelled.set()

    monkeypatch.setattr(refine, "_descend_queued", cancelling)
    with pytest.raises(StoppedError):
        shim(b1, run, mask=mask, phase_only=True)
    assert len(batches) == 1


@pytest.mark.parametrize("options", [{"phase_only": True}, {"method": "mls"}, {"objective": "worst-voxel"}])
def test_a_regions_starts_share_the_threads_and_end_as_on_one(monkeypatch, options):
    monkeypatch.setattr(refine, "_WORTH_A_THREAD", 0)
    b1, mask = ring_maps(size=40)
    alone, *shared = (driven(shim(b1, Run(Pool(count)), mask=mask, **options)) for count in (1, 2, 7))
    np.testing.assert_array_equal(shared, [alone, alone])


def test_python_calls_hardly_grow_with_the_slices():
    def calls(slices):
        b1, mask = ring_maps(slices=slices)
        return count_calls(lambda: shim(b1, Run(Pool(1)), mask=mask, mode="slice"))

    assert calls(20) - calls(4) < 16 * 40


def test_a_cancelled_request_stops():
    run = Run()
    run.cancelled.set()
    with pytest.raises(StoppedError):
        shim(ring_maps()[0], run)


def test_any_value_but_zero_and_nan_is_inside_a_mask():
    head = samples.head((32, 32, 2))
    assert np.array_equal(shim(head.b1, mask=np.where(head.mask, -1.0, np.nan)).mask, head.mask)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (0, 3, 2, 1)])
def test_the_field_images_are_right_in_any_memory_order(order):
    head = samples.head((20, 18, 3))
    b1 = np.ascontiguousarray(head.b1.transpose(order)).transpose(np.argsort(order))
    b1[9, 9, 1, 2] = np.nan
    result = shim(b1, mask=head.mask, mode="slice")
    expected = np.abs(np.einsum("xyzc,zc->xyz", np.nan_to_num(b1), driven(result)))
    np.testing.assert_allclose(result.field(), expected, rtol=1e-6)


def test_no_option_or_count_of_regions_needs_a_kernel_of_its_own():
    b1, mask = ring_maps(slices=2)
    for mode in ("volume", "slice"):
        for options in ({"method": "cnn"}, {"objective": "sar-efficiency"}, {"tradeoff": "sar"}):
            shim(b1, mask=mask, vops=random_vops(0, 9, 8), mode=mode, channels_off="2", **options)
    assert len(refine._descend_queued.signatures) == len(screen.signatures) == 1
