import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import rice

from scanside.runtime.simd import language
from scanside.runtime.simd.cpu import compiled
from scanside.t1rho import fitter
from scanside.t1rho.kernels.floor import floor_table, mean_magnitude
from scanside.t1rho.models import MODELS, TRAINED_MODELS
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.tiles import normalised
from tests.t1rho.reference import PAPER_TSL_MS, simulate


def functions(out, given):
    x, y = given[0], given[1]
    language.write(out, (language.exp(x), language.log(abs(x * y)), language.angle(x, y)))


def test_traced_functions_are_as_exact_as_float32():
    given = np.random.default_rng(0).uniform(-39, 39, (2, 6400)).astype(np.float32)
    given[0, :2] = -41, -1e6
    out = np.empty((3, 6400), np.float32)
    compiled(functions)(out, given)
    x, y = given.astype(float)
    np.testing.assert_allclose(out[0], np.where(x < -40, 0, np.exp(x)), rtol=5e-7)
    np.testing.assert_allclose(out[1], np.log(np.abs(x * y)), atol=2e-6)
    np.testing.assert_allclose(out[2], np.arctan2(y, x), atol=1e-6)


def test_the_rician_mean_and_its_slope():
    signal = np.linspace(0.01, 25, 200)
    mean, slope = mean_magnitude(3 * signal, 9.0, floor_table(1))
    np.testing.assert_allclose(mean / 3, rice.mean(signal), atol=1e-4)
    np.testing.assert_allclose(slope, (rice.mean(signal + 1e-4) - rice.mean(signal - 1e-4)) / 2e-4, atol=1e-3)


@pytest.mark.parametrize("model", MODELS.values(), ids=str)
def test_a_models_derivatives_are_those_of_its_decay(model):
    times = np.array([0, 0.3, 2, 10, 50])
    point = np.array(
        [(each.to_solver(each.low) + each.to_solver(each.high)) / 2 for each in model.parameters]
    )

    def decay(parameters):
        return model.linearised(parameters, model.columns(Protocol(times)))

    for slope, nudge in zip(decay(point)[1], 1e-6 * np.eye(len(point)), strict=True):
        np.testing.assert_allclose(
            slope, (decay(point + nudge)[0] - decay(point - nudge)[0]) / 2e-6, atol=1e-8
        )


def maps_of(model, **options):
    plain = fitter.Fitter(Protocol(PAPER_TSL_MS), T1rhoOptions(model=model, **options), is_complex=False)
    maps = plain.fit(normalised(simulate(model, 900)[0]), Noise(0.02))
    return dict(zip((*plain.names, *plain.codes), maps, strict=True))


@pytest.mark.parametrize("model", TRAINED_MODELS)
def test_a_program_gives_the_same_on_numpy_as_compiled(model, monkeypatch):
    expected = maps_of(model, method="nls")

    def on_numpy(program, lanes, packed, **constants):
        return np.errstate(all="ignore")(lambda *arrays: program(*arrays, **constants))

    monkeypatch.setattr(fitter, "compiled", on_numpy)
    found = maps_of(model, method="nls")
    for name, values in expected.items():
        assert np.mean(np.isclose(found[name], values, rtol=1e-3)) > 0.99, name


def test_a_second_process_compiles_nothing():
    script = (
        "from numba.core import event; from scanside.t1rho.fit import warm_up\n"
        "with event.install_recorder('numba:compile') as compiles: warm_up()\n"
        "print(len(compiles.buffer))"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs[1].strip() == "0"


def test_the_warm_up_readies_every_kernel_of_a_default_fit():
    script = (
        "from scanside.t1rho.fit import warm_up; from numba.core.dispatcher import Dispatcher\n"
        "from tests.gpu.cases import scan_with_uneven_noise; from tests.t1rho.studies import fitted\n"
        "warm_up(); Dispatcher.compile = None; images, tsl_ms = scan_with_uneven_noise()\n"
        "fitted(images, tsl_ms, labels=images[..., 0] > images.mean())"
    )
    subprocess.check_call([sys.executable, "-c", script])


def test_one_voxel_at_a_time_gives_the_same_as_a_vector(monkeypatch):
    expected = maps_of("biexp")
    monkeypatch.setattr(
        fitter, "compiled", lambda program, lanes, packed, **rest: compiled(program, 1, **rest)
    )
    for name, values in maps_of("biexp").items():
        assert np.mean(np.isclose(values, expected[name], rtol=1e-3)) > 0.99, name


def collatz_step(state, data, going):
    """Halves or triples, so that neighbouring voxels take very different numbers of steps."""
    number, steps = state
    offsets, table = data
    half = number * table[0]
    is_even = abs(half + 2.0**23 - 2.0**23 - half) < 0.25
    number = language.where(is_even, half, 3 * number + offsets[0])
    return (number, steps + language.where(going, 1, 0)), number > 1


def two_stages(out, numbers, ones, table):
    def count(number, wanted):
        steps = language.repeat(collatz_step, (number, 0.0), (ones, table), wanted, lambda state: state[1])
        return language.where(wanted, steps, 0)

    first = count(numbers[0], numbers[0] > 1)
    language.write(out, (first, count(first, first > 100)))


@pytest.mark.parametrize(("lanes", "packed"), [(32, False), (32, True), (16, True)])
def test_the_scheduler_gives_each_voxel_its_own_result_in_every_stage(lanes, packed):
    def steps(number):
        return 0 if number == 1 else 1 + steps(3 * number + 1 if number % 2 else number // 2)

    numbers = np.random.default_rng(0).integers(1, 700, (1, 3200))
    out, arrays = np.empty((2, 3200), np.float32), (numbers, np.ones_like(numbers), [0.5])
    compiled(two_stages, lanes, packed)(out, *(np.array(each, np.float32) for each in arrays))
    first = [steps(int(number)) for number in numbers[0]]
    assert out.tolist() == [first, [steps(number) if number > 100 else 0 for number in first]]
