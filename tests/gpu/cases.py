"""Fits to compare between devices, without pydantic or ONNX Runtime, which a bare GPU machine lacks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from scanside.t1rho.fitter import Fitter
from scanside.t1rho.models import MODELS, TRAINED_MODELS
from scanside.t1rho.models.preparations import model_for
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.status import Status
from scanside.t1rho.tiles import Stack, normalised

TSL_MS = np.array([0.05, 0.6, 1.6, 6, 16, 36])
MIXED = Protocol(*np.array([[0, 20, 50, 20, 50, 0], [0, 0, 0, 0, 0, 30], [0, 100, 100, 500, 500, 0]], float))
SIGMA = 0.02
_TISSUE = {
    "t1rho_ms": (10, 120),
    **dict.fromkeys(("t1rho_100hz_ms", "t1rho_500hz_ms", "t2_ms"), (20, 80)),
    "offset_ratio": (0.1, 0.5),
    "beta": (0.5, 1),
    "long_ms": (20, 120),
    "short_ms": (0.5, 4),
    "long_fraction": (0.3, 0.9),
}


@dataclass(frozen=True)
class Case:
    """Stands for `T1rhoOptions`, always with the closed-form start."""

    model: str
    noise: str = "gaussian"
    uncertainty: bool = False
    prior_weight: float = 0.0
    cap: int = 200
    is_complex: bool = False
    regularised: bool = False
    mixed: bool = False
    """Two frequencies and T2 preparations."""

    method = "nls"

    def __str__(self):
        changed = [f"{name}={v}" for name, v in vars(self).items() if v != getattr(Case, name, self.model)]
        return "-".join([self.model, *changed])

    @property
    def signal_models(self):
        return tuple(TRAINED_MODELS.values()) if self.model == "auto" else (MODELS[self.model],)

    @property
    def protocol(self):
        return MIXED if self.mixed else Protocol(TSL_MS)

    def models_for(self, protocol):
        return self.signal_models if protocol.is_one_decay else (model_for(protocol),)

    def bounds_for(self, model, protocol=None):
        return model.default_bounds

    def iteration_cap(self, model):
        return self.cap

    def fitter(self):
        fitter = Fitter(self.protocol, self, is_complex=self.is_complex)
        if self.regularised:  # Only now, because `rnls` would have loaded a network.
            fitter.options = _Regularised(**vars(self))
        return fitter

    def signals(self, voxels, seed=0):
        """`(voxels, times)`, of amplitude 1."""
        rng, model = np.random.default_rng(seed), self.models_for(self.protocol)[-1]
        truth = [p.to_solver(rng.uniform(*_TISSUE[p.name], (voxels, 1))) for p in model.parameters]
        signals = model.signal((1, *truth), self.protocol)
        signals += rng.normal(0, SIGMA, signals.shape)
        if not self.is_complex:
            return signals.astype(np.float32)
        phase = np.exp(1j * rng.uniform(-3, 3, (voxels, 1)))
        return (phase * (signals + 1j * rng.normal(0, SIGMA, signals.shape))).astype(np.complex64)


class _Regularised(Case):
    method = "rnls"


EACH_MODEL = [Case(name) for name in TRAINED_MODELS]
EACH_OPTION = [
    Case("auto", uncertainty=True),
    Case("mono", mixed=True, uncertainty=True),
    Case("mono-offset", uncertainty=True),
    Case("biexp", cap=0),
    Case("biexp", cap=3),
    Case("stretched", noise="rician"),
    Case("stretched", is_complex=True, uncertainty=True),
    Case("stretched", noise="rician", regularised=True, prior_weight=4),
    Case("biexp", regularised=True, prior_weight=1),
    Case("mono", regularised=True, is_complex=True),
]


def noise_of(fitter):
    return Noise(SIGMA, int(fitter.options.noise == "rician"))


def side_by_side(work, tasks):
    with ThreadPoolExecutor(12) as pool:
        return list(pool.map(work, tasks))


def in_turn(work, spans):
    return [work(span) for span in spans]


def on_cpu(signals, fitter):
    return dict(
        zip((*fitter.names, *fitter.codes), fitter.fit(normalised(signals), noise_of(fitter)), strict=True)
    )


@np.errstate(all="ignore")
def hard_signals(case, voxels):
    """Tissue, with air, flat signals, and scales from the least float32 to the largest among it."""
    rng, signals = np.random.default_rng(1), case.signals(voxels)
    signals[1::7] = SIGMA * rng.rayleigh(size=signals[1::7].shape)
    signals[2::31], signals[3::31], signals[4::31, 2], signals[5::31, 0] = 1, 0, np.nan, np.inf
    signals[6::31] *= -1
    signals[::11] *= (10.0 ** rng.uniform(-44, 38, (len(signals[::11]), 1))).astype(np.float32)
    return signals


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, name)


def _crop(images):
    return np.pad(images, [(1, 2)] * 3 + [(0, 0)])[1:-2, 1:-2, 1:-2]


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "images first": lambda images: np.moveaxis(np.moveaxis(images, -1, 0).copy(), 0, -1),
    "images between": lambda images: np.moveaxis(np.moveaxis(images, -1, 1).copy(), 1, -1),
    "cropped": _crop,
    "reversed": lambda images: images[::-1, ::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1, ::-1],
    "one skipped": lambda images: np.concatenate([images[..., :1], images], -1)[..., 1:],
}
DTYPES = ["u1", "<i2", ">i2", "<u2", "i4", "i8", "f2", "f4", ">f4", "f8", "c8", "c16"]


def stored_scan(shape, dtype, layout):
    """Images as a reader might leave them, and a mask with full, empty and mixed stretches."""
    case = Case("mono", is_complex=np.dtype(dtype).kind == "c")
    signals = 200 * case.signals(np.prod(shape)).reshape(*shape, -1)
    mask = np.random.default_rng(0).random(shape) < 0.7
    mask[: shape[0] // 3], mask[-shape[0] // 3 :] = False, True
    return case.fitter(), LAYOUTS[layout](signals.astype(dtype)), mask


def assert_fits_as_on_the_cpu(gpu, for_each, fitter, images, mask):
    """With a σ for each voxel."""
    stack = Stack(images, mask)
    sigma = np.random.default_rng(0).uniform(1, 60, stack.shape).astype(np.float32)
    flat = gpu.fit(stack, fitter, Noise(stack.flat(sigma)), for_each)
    inside = np.ones(stack.shape, bool) if mask is None else mask
    expected = fitter.fit(normalised(images[inside]), Noise(sigma[inside]))
    for (name, values), wanted in zip(flat.items(), expected, strict=True):
        np.testing.assert_array_equal(stack.volume(values)[inside], wanted, name)
    assert (stack.volume(flat["status"])[~inside] == Status.NOT_FITTED).all()
    assert np.isnan(stack.volume(flat["t1rho_ms"])[~inside]).all()


def scan_with_uneven_noise(shape=(96, 96, 8)):
    """Images and times: a knee through eight coils, with three times the noise at one side."""
    from scanside import samples

    knee = samples.knee(shape, noise=0)
    sigma = 0.01 * knee.images.max() * np.linspace(1, 3, shape[0])[:, None, None, None]
    rng = np.random.default_rng(0)
    magnitudes = sigma * np.sqrt(rng.noncentral_chisquare(16, (knee.images / sigma) ** 2))
    return np.asfortranarray(magnitudes.round(), np.int16), knee.tsl_ms
