"""Fits to compare between devices, without pydantic or ONNX Runtime, which a bare GPU machine lacks."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

from scanside.t1rho.fitter import Fitter
from scanside.t1rho.models import MODELS, TRAINED_MODELS
from scanside.t1rho.models.preparations import model_for
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.status import Status
from scanside.t1rho.tiles import normalised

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


def missing_gpu():
    """Why no kernel can be launched here, or None."""
    if find_spec("numba_cuda") is None:
        return "numba-cuda is not installed"
    from numba import cuda

    return None if cuda.is_available() else "there is no NVIDIA GPU with a working driver"


def noise_of(fitter):
    return Noise(SIGMA, int(fitter.options.noise == "rician"))


def in_turn(work, spans):
    return [work(span) for span in spans]


def on_cpu(signals, fitter):
    return dict(
        zip((*fitter.names, *fitter.codes), fitter.fit(normalised(signals), noise_of(fitter)), strict=True)
    )


def well_determined(signals, case):
    """Where each parameter's standard error, not only the main time's, is at most half its value."""
    maps = on_cpu(signals, replace(case, uncertainty=True).fitter())
    return ~np.any([maps[f"{name}_se"] > 0.5 * maps[name] for name in _TISSUE if name in maps], axis=0)


def agreement(found, expected, voxels=True):
    """The share of `voxels`, less those of status undetermined, in which every map is within 0.1%."""
    assert list(found) == list(expected)
    close = [np.isclose(found[name], expected[name], 1e-3, 0, equal_nan=True) for name in expected]
    return np.all(close, axis=0)[voxels & (expected["status"] != Status.UNDETERMINED)].mean()
