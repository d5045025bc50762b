"""The trained network that gives each voxel's start.

An `adaptive` model is two graphs. `layers` runs once per request, and turns the times and bounds into the
weights of a very small network. `voxels` is that network for other runtimes: the fit runs it as the program
`perceptron.predict`. A `paper` model is `voxels` alone, for one list, and runs in ONNX Runtime.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from scanside.errors import InputError, SetupError
from scanside.options import describe
from scanside.runtime.networks import Network, load_network
from scanside.runtime.simd.cpu import Compiled, Floats, compiled, rows, two_registers
from scanside.t1rho.kernels.perceptron import predict
from scanside.t1rho.models import Bounds, SignalModel
from scanside.wording import listed

LAYER_INPUTS = ("weight0", "bias0", "weight1", "bias1", "weight2", "bias2")

# Decay rates, in units of one over the longest time. Their exponentials span every model's signals.
_SPECTRUM_RATES = np.array([0.1, 1, 3, 8, 20, 50, 150, 600])
_SPECTRUM_RIDGE = 3e-4
# A time bound further than this from the longest time, as a logarithm, makes no difference to the signal.
_VISIBLE_LOG_TIMES = (-8.0, 5.0)
_SAME_TIME_TOLERANCE = 1e-3


class Serves(BaseModel):
    """The `serves` entry of a T1ρ model's card."""

    format_version: Literal[1] = 1
    """Of the graphs' inputs, `describe_protocol` included."""
    architecture: Literal["adaptive", "paper"]
    widths: tuple[int, ...]
    tsl_ms: tuple[float, ...] | None
    """In rising order; None for any times."""
    bounds: dict[str, tuple[float, float]] | None
    """None for any bounds."""


class Features(NamedTuple):
    """Times and bounds as the `layers` graph takes them: the same in any order and any unit of time."""

    projection: NDArray[np.float32]
    """`(rates, times)`: from a signal to its spectrum of decay rates, which is alike on every list."""
    context: NDArray[np.float32]
    """How these times blur that spectrum, and where the bounds lie."""
    centre: NDArray[np.float32]
    spread: NDArray[np.float32]
    """A parameter is `centre + spread × output`."""


def parameter_bounds(model: SignalModel, bounds: Bounds) -> NDArray[np.float64]:
    """`(2, parameters)`: the lowest and highest value of each output, in the solver's units."""
    return np.array(model.solver_bounds(bounds))[:, 1:]


def describe_protocol(
    model: SignalModel, tsl_ms: NDArray[np.float64], low: NDArray[np.float64], high: NDArray[np.float64]
) -> Features:
    """The inputs of the `layers` graph. `low` and `high` bound the parameters, in the solver's units.

    The projection is the ridge regression of a signal on exp(−r t / longest t), for eight fixed rates r.
    Leading axes hold several protocols, whose shorter lists are padded with infinite times.
    """
    used = np.isfinite(tsl_ms)
    count = used.sum(-1, keepdims=True)
    longest = tsl_ms.max(-1, keepdims=True, where=used, initial=0)
    decays = np.exp(-_SPECTRUM_RATES[:, None] * (tsl_ms / longest)[..., None, :])
    averaging = decays / count[..., None]
    projection = np.linalg.solve(
        averaging @ decays.mT + _SPECTRUM_RIDGE * np.eye(len(_SPECTRUM_RATES)), averaging
    )
    rows, columns = np.triu_indices(len(_SPECTRUM_RATES))
    blur = (projection @ decays.mT)[..., rows, columns]

    is_time = np.array([parameter.is_time for parameter in model.parameters])
    origin = is_time * np.log(longest)
    low, high = (np.clip(end - origin, *_VISIBLE_LOG_TIMES) for end in (low, high))
    centre, spread = (low + high) / 2, (high - low) / 3
    centre[..., 0], spread[..., 0] = np.clip(0, low[..., 0], high[..., 0]), 1
    # The factors bring every feature to a range of about one.
    gain = np.where(is_time, 1 / 3, 2)
    context = (3 * blur, 3 * averaging.sum(-1), np.log(count) / 2, gain * low, gain * high)
    parts = (projection, np.concatenate(context, -1), origin + centre, spread)
    return Features(*(part.astype(np.float32) for part in parts))


@dataclass(frozen=True)
class Starter:
    """A network set up for one request's times and bounds. Any thread may call it."""

    network: Network
    tables: tuple[Floats, ...] = ()
    widths: tuple[int, ...] = ()
    """These two are `predict`'s arguments; a `paper` model has none."""
    order: NDArray[np.intp] | None = None
    """For a `paper` model, the images by rising time."""

    @property
    def identity(self) -> str:
        """The model's name and the digest of its graphs."""
        return self.network.card.identity

    @property
    def device(self) -> str:
        """Where it runs: `cpu` or `cuda:N`."""
        return self.network.device

    @property
    def program(self) -> Compiled:
        """`predict`, compiled for this network's widths."""
        return compiled(predict, two_registers(), widths=self.widths)

    def __call__(self, signals: NDArray[np.float32]) -> NDArray[np.float32]:
        """From `(times, voxels)`, each voxel over its largest magnitude, to `(parameters, voxels)`.

        The parameters are in the solver's units, not yet clipped to the bounds, and without the amplitude.
        The voxels are whole vectors, as in a tile.
        """
        if not self.tables:
            return self.network.run("voxels", signals=signals[self.order])[0]
        starts = rows(self.widths[-1], signals.shape[1])
        self.program(starts, signals, self.tables)
        return starts


def starter(
    model: SignalModel, tsl_ms: NDArray[np.float64], bounds: Bounds, *, unrefined: bool = False
) -> Starter:
    """The model's network, set up for these times and bounds.

    `unrefined` says that the network's answer is final, so it must have been trained on these bounds.
    """
    network = load_network(f"t1rho-{model.name}")
    return _starter(network, model, tuple(tsl_ms.tolist()), tuple(bounds.items()), unrefined)


@lru_cache(maxsize=32)
def _starter(
    network: Network,
    model: SignalModel,
    times_ms: tuple[float, ...],
    ends: tuple[tuple[str, tuple[float, float]], ...],
    unrefined: bool,
) -> Starter:
    """A site sends the same few protocols again and again."""
    tsl_ms, bounds = np.array(times_ms), dict(ends)
    try:
        serves = Serves.model_validate(network.card.serves)
    except ValidationError as error:
        raise SetupError(
            f"Model t1rho-{model.name} is not one that this version serves. {describe(error)} Train it again."
        ) from None
    if serves.tsl_ms is not None:
        _check_times(network.card.name, serves.tsl_ms, tsl_ms)
    if serves.bounds is not None and unrefined:
        _check_bounds(network.card.name, serves.bounds, bounds)
    if serves.architecture == "paper":
        return Starter(network, order=np.argsort(tsl_ms, kind="stable"))
    low, high = parameter_bounds(model, bounds)
    layers = network.run("layers", **describe_protocol(model, tsl_ms, low, high)._asdict())
    return Starter(network, tuple(layer.T.ravel() for layer in layers), tuple(map(len, layers[::2])))


def _check_times(name: str, trained_ms: Sequence[float], tsl_ms: NDArray[np.float64]) -> None:
    if len(trained_ms) != len(tsl_ms) or not np.allclose(np.sort(tsl_ms), trained_ms, _SAME_TIME_TOLERANCE):
        raise InputError(
            f"tsl_ms: this site's model {name} was made for {listed(trained_ms)}, not for "
            f"{listed(tsl_ms)}. Train one for these times, take it out of SCANSIDE_MODELS, "
            "or use method=nls."
        )


def _check_bounds(name: str, trained: Bounds, bounds: Bounds) -> None:
    for parameter, (low, high) in trained.items():
        if bounds[parameter][0] < low or bounds[parameter][1] > high:
            raise InputError(
                f"bounds: this site's model {name} knows {parameter} only within {low:g}:{high:g}. "
                "Keep the bounds inside that, or use method=hybrid."
            )
