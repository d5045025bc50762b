"""The curves of a finished fit, for drawing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.models.preparations import model_for
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol

_POINTS = 80


class Curve(NamedTuple):
    """The fitted signal under one kind of preparation."""

    name: str
    """Of the map with its main time, such as `t2_ms`."""
    times_ms: NDArray[np.float64]
    signal: NDArray[np.float64]
    """Without any noise floor."""
    images: NDArray[np.intp]
    """The images that had no other preparation, and so lie on this curve."""
    image_times_ms: NDArray[np.float64]


def fitted_curves(summary: Mapping[str, Any], values: Mapping[str, float]) -> list[Curve]:
    """One curve per preparation, from a fit's summary and the values of a voxel or a `mean_signal_fit`."""
    count = len(summary["tsl_ms"])
    given = (summary.get(name) for name in ("tsl_ms", "t2_prep_ms", "spin_lock_hz"))
    protocol = Protocol(*(None if column is None else np.full(count, column, float) for column in given))
    model = T1rhoOptions(model=summary["options"]["model"]).signal_models[
        int(values.get("model_choice", 1)) - 1
    ]
    model = model if protocol.is_one_decay else model_for(protocol)
    parameters = [values[each.name] for each in model.parameters]
    # Squared steps follow a short component's fall.
    steps = np.linspace(0, 1, _POINTS) ** 2
    if protocol.is_one_decay:
        times = steps * protocol.tsl_ms.max()
        signal = values["amplitude"] * model.decay(*model.columns(Protocol(times)), *parameters)
        return [Curve(model.parameters[0].name, times, signal, np.arange(count), protocol.tsl_ms)]
    curves = []
    for parameter, time_ms, spent in zip(model.parameters, parameters, model.columns(protocol), strict=True):
        times, alone = steps * spent.max(), np.flatnonzero(spent == protocol.elapsed_ms)
        curves.append(
            Curve(parameter.name, times, values["amplitude"] * np.exp(-times / time_ms), alone, spent[alone])
        )
    return curves
