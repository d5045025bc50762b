"""Chunks, pinned memory and the check against the CPU, with the host standing in for the driver."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from scanside.errors import DeviceError
from scanside.runtime.gpu.driver import Context
from scanside.runtime.gpu.pinned import PinnedPool
from scanside.t1rho.gpu import checks
from scanside.t1rho.gpu.chunks import Gpu
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.tiles import Stack
from tests.calls import count_calls
from tests.gpu import stand_in
from tests.gpu.cases import (
    DTYPES,
    LAYOUTS,
    SIGMA,
    Case,
    assert_fits_as_on_the_cpu,
    assert_same,
    in_turn,
    on_cpu,
    side_by_side,
    stored_scan,
)

MIB = 2**20
MONO = Case("mono")


@pytest.fixture
def driver(monkeypatch):
    return stand_in.install(monkeypatch)


def fitted(gpu, signals, mask=None, case=MONO):
    return gpu.fit(Stack(signals, mask), case.fitter(), Noise(SIGMA), in_turn)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_dtype_gives_the_cpus_maps(driver, dtype):
    assert_fits_as_on_the_cpu(Gpu(0, 4, MIB), side_by_side, *stored_scan((31, 29, 11), dtype, "C"))


@pytest.mark.parametrize("pinned_bytes", [0, MIB], ids=["maps copied", "maps pinned"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_memory_order_gives_the_cpus_maps(driver, layout, pinned_bytes):
    fitter, images, mask = stored_scan((31, 29, 11), "f4", layout)
    for inside in (mask, None):
        assert_fits_as_on_the_cpu(Gpu(0, 4, pinned_bytes), side_by_side, fitter, images, inside)


@pytest.mark.parametrize("dtype", ["f4", "<i2", "c8", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pinned_images_go_up_from_where_they_lie_if_they_can(driver, layout, dtype):
    gpu, (fitter, images, mask) = Gpu(0, 4, 4 * MIB), stored_scan((31, 29, 11), dtype, layout)
    block, sources = gpu.pinned.empty(2 * MIB), []
    pinned = np.ndarray(images.shape, dtype, block, MIB, images.strides)
    pinned[...], on_host = images, driver.on_host
    driver.on_host = lambda address, size: sources.append(address) or on_host(address, size)
    for inside in (mask, None):
        assert_fits_as_on_the_cpu(gpu, side_by_side, fitter, pinned, inside)
    is_direct = any(0 <= address - block.ctypes.data < block.size for address in sources)
    assert is_direct == (layout in ("C", "Fortran", "images first") and dtype != "f8")


@pytest.mark.parametrize("voxels", [1, 31, 33, 1535, 1536, 1537, 6100])
def test_so_does_any_size(driver, voxels):
    signals = MONO.signals(voxels)
    assert_same(fitted(Gpu(0, 4, MIB), signals), on_cpu(signals, MONO.fitter()))


def test_images_go_up_once_in_their_own_type_and_not_where_all_is_masked(driver):
    signals, gpu = (1000 * MONO.signals(60_000)).astype(np.int16), Gpu(0, 1, MIB)
    fitted(gpu, signals)
    assert signals.nbytes < driver.uploaded_bytes < 1.05 * signals.nbytes
    driver.uploaded_bytes = 0
    fitted(gpu, signals, np.arange(len(signals)) < 6000)
    assert driver.uploaded_bytes < 0.3 * signals.nbytes


def test_a_chunk_takes_few_python_calls(driver):
    def calls_and_chunks(voxels):
        driver.calls.clear()
        work = partial(gpu.fit, Stack(MONO.signals(voxels), None), MONO.fitter(), Noise(SIGMA), in_turn)
        return np.array([count_calls(work, outside=stand_in), driver.calls["upload"] / 2])

    gpu = Gpu(0, 1, MIB)
    few, many = map(calls_and_chunks, (3000, 30_000))
    assert few[0] < 450
    assert np.divide(*(many - few)) < 60


def test_maps_that_are_kept_stay_as_they_are_and_within_the_limit(driver):
    gpu, signals = Gpu(0, 2, MIB // 2), [MONO.signals(9000, seed) for seed in range(6)]
    kept = [fitted(gpu, each)["t1rho_ms"][5:] for each in signals]
    assert MIB // 4 < sum(driver.pinned.values()) <= MIB // 2
    for found, each in zip(kept, signals, strict=True):
        np.testing.assert_array_equal(found, on_cpu(each, MONO.fitter())["t1rho_ms"][5:])


def test_pinned_memory_is_reused_once_its_last_view_is_gone_and_makes_way(driver):
    pool = PinnedPool(Context(0), MIB)
    view = pool.empty(MIB // 2).view(np.float32)[::2]
    address = view.ctypes.data
    assert pool.empty(MIB // 2).ctypes.data != address
    assert pool.empty(MIB) is None
    del view
    assert address in {each.ctypes.data for each in [pool.empty(MIB // 2 - 9), pool.empty(MIB // 2)]}
    assert pool.empty(MIB).size == sum(driver.pinned.values()) == MIB


def test_maps_that_the_system_will_not_pin_are_copied(driver):
    gpu, signals = Gpu(0, 2, MIB), MONO.signals(9000)
    driver.cuMemHostRegister = lambda *block: (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
    assert_same(fitted(gpu, signals), on_cpu(signals, MONO.fitter()))
    with pytest.raises(DeviceError, match="pin memory"):
        Gpu(0, 2, MIB)


def spoil(driver, change):
    def run(work):
        work()
        change(work.args[1][0])

    driver.faults["launch"] = run


@pytest.mark.parametrize("row", range(8))
def test_the_last_bit_of_any_one_map_in_one_known_voxel_fails_the_check(driver, row):
    def change(maps):
        if driver.calls["launch"] == 1:
            maps[row, 100] = maps[row, 100] + 1 if row == 7 else np.nextafter(maps[row, 100], np.inf)

    case = Case("stretched", uncertainty=True)
    spoil(driver, change)
    with pytest.raises(DeviceError, match="differ from the CPU's in 1 of 2,048"):
        fitted(Gpu(0, 1, MIB), checks.known_signals(case.fitter()), case=case)


@pytest.mark.parametrize("share", [1, 0.03], ids=["no mask", "small mask"])
def test_one_wrong_voxel_in_a_hundred_fails_the_check(driver, share):
    def change(maps):
        maps[0, rng.random(maps.shape[1]) < 0.01] *= 1.0001

    rng = np.random.default_rng(0)
    spoil(driver, change)
    with pytest.raises(DeviceError, match="differ"):
        fitted(Gpu(0, 1, MIB), MONO.signals(100_000), None if share == 1 else rng.random(100_000) < share)


@pytest.mark.parametrize("step", ["upload", "convert", "launch", "download"])
def test_one_lost_step_of_one_chunk_fails_the_check(driver, step):
    driver.faults[step] = lambda work: driver.calls[step] == 7 or work()
    with pytest.raises(DeviceError, match="differ"):
        fitted(Gpu(0, 1, MIB), MONO.signals(30_000))
