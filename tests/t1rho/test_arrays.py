import json
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from scanside.errors import StoppedError
from scanside.runtime.pool import Pool
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit, working_bytes
from scanside.t1rho.options import T1rhoOptions
from tests.calls import count_calls
from tests.t1rho.reference import BOUNDS, PAPER_TSL_MS, simulate
from tests.t1rho.studies import fitted

VARIANTS = [
    *({"model": model, "uncertainty": True} for model in (*BOUNDS, "auto")),
    {"method": "dl"},
    {"model": "stretched", "method": "nls"},
    {"model": "biexp", "method": "rnls"},
    {"noise": "rician"},
]
LAYOUTS = {
    "Fortran": np.asfortranarray,
    "time first": lambda images: np.moveaxis(np.moveaxis(images, -1, 0).copy(), 0, -1),
    "slices first": lambda images: images.transpose(2, 0, 1, 3).copy().transpose(1, 2, 0, 3),
    "cropped": lambda images: np.pad(images, 1)[1:-1, 1:-1, 1:-1, 1:-1],
    "flipped": lambda images: images[::-1].copy()[::-1],
    "read-only": lambda images: np.frombuffer(images.tobytes(), images.dtype).reshape(images.shape),
    **{
        kind: lambda images, kind=kind: images.astype(kind)
        for kind in ("i2", ">u2", "u4", "i8", "f2", ">f4", "f8", "g")
    },
}


def assert_same(first, second, where=...):
    for name in first.maps:
        np.testing.assert_array_equal(first.maps[name][where], second.maps[name][where], err_msg=name)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("options", [{}, {"method": "rnls"}], ids=str)
def test_dtype_and_memory_order_change_no_bit(layout, options):
    images = np.abs(1000 * simulate("mono", (70, 50, 6))[0]).round()
    mask = np.random.default_rng(0).random(images.shape[:-1]) < 0.9
    for inside in (None, mask):
        other = fitted(LAYOUTS[layout](images), mask=inside, **options)
        assert_same(fitted(images, mask=inside, **options), other)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_thread_count_changes_no_bit(options):
    images, _ = simulate("biexp", (90, 80, 4))
    assert_same(*(fitted(images, run=Run(Pool(threads)), **options) for threads in (1, 3)))


@pytest.mark.parametrize("model", BOUNDS)
def test_a_voxel_depends_on_no_other(model):
    images, _ = simulate(model, (90, 80))
    mask = np.random.default_rng(0).random((90, 80)) < 0.3
    whole, masked = (fitted(images, mask=m, model=model, noise_sigma=0.02) for m in (None, mask))
    assert_same(whole, masked, mask)
    assert (masked.maps["status"][~mask] == 1).all()
    assert np.isnan(masked.maps["amplitude"][~mask]).all()


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_bad_and_empty_voxels_spoil_only_themselves(options):
    images, _ = simulate("mono", (20, 20))
    images[3, 4, 2], images[5, 6, 0], images[7, 8] = np.nan, -np.inf, 0
    before = images.copy()
    result = fitted(images, **options)
    assert result.maps["status"][[3, 5, 7], [4, 6, 8]].tolist() == [4, 4, 1]
    assert np.argwhere(np.isnan(result.maps["amplitude"])).tolist() == [[3, 4], [5, 6], [7, 8]]
    assert any("2 voxels failed" in warning for warning in result.summary["warnings"])
    np.testing.assert_array_equal(images, before)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options", [*VARIANTS, {"noise_sigma": 1e-300}, {"noise_sigma": 1e30, "method": "rnls"}], ids=str
)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["f4", "f8", "i2", "c8"]).flatmap(lambda kind: arrays(kind, (3, 2, 6))))
def test_any_numbers_give_maps_that_agree_with_their_status(options, images):
    images = images.real if "noise" in options else images
    result = fitted(images, labels=np.ones((3, 2), int), **options)
    json.dumps(result.summary, allow_nan=False)
    unfitted = np.isin(result.maps["status"], (1, 4))
    main = next(iter(result.maps))
    assert (np.isnan(result.maps[main]) == unfitted).all()
    assert ((result.maps[main] >= 1) & (result.maps[main] <= 3000))[~unfitted].all()
    assert (np.isfinite(result.maps["amplitude"]) == ~unfitted).all()


def test_images_without_signal_say_so():
    result = fitted(np.zeros((300, 200, 6)))
    assert (result.maps["status"] == 1).all()
    assert "No voxel could be fitted" in result.summary["warnings"][0]


@pytest.mark.parametrize("layout", ["Fortran", "cropped", "i2"])
def test_the_stack_is_never_copied(layout):
    images = LAYOUTS[layout](1000 * np.tile(simulate("mono", (256, 256, 1))[0], (1, 1, 24, 1)))
    fitted(images[:1])
    tracemalloc.start()
    maps = fitted(images, run=Run(Pool(2))).maps
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(each.nbytes for each in maps.values()) + images.nbytes / 2
    assert peak < working_bytes(images.shape, images.dtype, T1rhoOptions(motion="none"))


def test_the_memory_claimed_covers_a_region_over_the_whole_volume():
    images = np.tile(simulate("mono", (256, 256, 1))[0], (1, 1, 12, 1))
    labels, options = np.ones(images.shape[:-1]), T1rhoOptions(motion="none")
    fit(images[:1], PAPER_TSL_MS, options, Run(), labels=labels[:1])
    tracemalloc.start()
    fit(images, PAPER_TSL_MS, options, Run(Pool(2)), labels=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < working_bytes(images.shape, images.dtype, options, labelled=True)


def test_ten_times_the_voxels_take_hardly_more_calls():
    images, run = simulate("mono", (128, 128, 4))[0], Run(Pool(1))
    few, many = (count_calls(partial(fitted, np.tile(images, (1, 1, n, 1)), run=run)) for n in (1, 10))
    assert many < 1.2 * few


def test_a_cancelled_fit_stops_between_tiles():
    run, done = Run(Pool(1)), []
    run.progress = lambda *step: (done.append(step), run.cancelled.set())
    with pytest.raises(StoppedError):
        fitted(simulate("mono", (200, 200))[0], run=run)
    assert len(done) == 1
