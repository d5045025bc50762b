"""Simulated voxels with known truth, and timed fits through the service's own code."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.run import Run
from scanside.samples import PAPER_TSL_MS
from scanside.t1rho.fit import fit
from scanside.t1rho.models import Bounds, SignalModel
from scanside.t1rho.network import parameter_bounds
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside_train.t1rho.metrics import mnad
from scanside_train.t1rho.recipe import PAPER_NOISE

TISSUE: Bounds = {
    "t1rho_ms": (10, 120),
    "beta": (0.5, 1),
    "long_ms": (20, 120),
    "short_ms": (0.5, 4),
    "long_fraction": (0.5, 0.9),
}
TIME_LISTS = {
    "the paper's": PAPER_TSL_MS,
    "1, 10, 30, 60": (1, 10, 30, 60),
    "2, 10, 25, 40, 55": (2, 10, 25, 40, 55),
    "0 to 70 by 10": tuple(range(0, 80, 10)),
    "10 to 320 by 10": tuple(range(10, 330, 10)),
}


@dataclass(frozen=True)
class Voxels:
    """Noisy signals of one model, and the true value of each map."""

    model: SignalModel
    tsl_ms: NDArray[np.float64]
    signals: NDArray[np.float32]
    """`(times, voxels)`."""
    truth: dict[str, NDArray[np.float64]]

    def errors(self, maps: Mapping[str, NDArray[np.floating]]) -> dict[str, float]:
        """The MNAD of each map, the amplitude included."""
        return {name: mnad(maps[name].ravel(), truth) for name, truth in self.truth.items()}

    def mean_error(self, maps: Mapping[str, NDArray[np.floating]]) -> float:
        """One MNAD per model, as in the paper's tables: the mean over its relaxation parameters."""
        return float(
            np.mean([mnad(maps[name].ravel(), self.truth[name]) for name in self.model.default_bounds])
        )

    def fit(self, **options: Any) -> tuple[dict[str, NDArray[np.float32]], float]:
        """Returns the maps under these options of a fit, and the seconds that it took."""
        return timed_fit(self.signals.T[:, None], self.tsl_ms, None, model=self.model.name, **options)


def draw(model: SignalModel, tsl_ms: tuple[float, ...], ranges: Bounds, count: int, seed: int) -> Voxels:
    """Voxels even over `ranges` (times on a log scale), at an amplitude of 1 and the paper's noise."""
    random = np.random.default_rng([seed, 2])
    times = np.array(tsl_ms, float)
    low, high = parameter_bounds(model, ranges)[..., None]
    parameters = random.uniform(low, high, (len(model.parameters), count))
    signals = model.signal((1, *parameters), Protocol(times).as_column())
    signals += random.normal(0, PAPER_NOISE, signals.shape)
    truth = {p.name: p.from_solver(row) for p, row in zip(model.parameters, parameters, strict=True)}
    return Voxels(model, times, signals.astype(np.float32), truth | {"amplitude": np.ones(count)})


def timed_fit(
    images: NDArray[np.number], tsl_ms: NDArray[np.float64], mask: NDArray[np.bool_] | None, **options: Any
) -> tuple[dict[str, NDArray[np.float32]], float]:
    """The maps, and the seconds that a second, warm fit takes."""
    parsed = T1rhoOptions.parse({"motion": "none", **options})
    fit(images, tsl_ms, parsed, Run(), mask=mask)
    start = time.perf_counter()
    maps = fit(images, tsl_ms, parsed, Run(), mask=mask).maps
    return maps, time.perf_counter() - start
