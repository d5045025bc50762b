"""RF shimming, pulse design and T1ρ mapping beside the MRI scanner."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from scanside.errors import BusyError, InputError, LimitError, ScansideError, ScansideWarning, SetupError

if TYPE_CHECKING:
    from scanside.client import Client
    from scanside.jobs.pulse.result import PulseResult
    from scanside.jobs.pulse.solve import design_pulse
    from scanside.jobs.shim.result import ShimResult
    from scanside.jobs.shim.solve import design_shim
    from scanside.jobs.t1rho.result import T1rhoResult
    from scanside.jobs.t1rho.solve import fit_t1rho

# ONNX Runtime reads this once, on import. Beside patient data nothing may call out unasked.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.1.0"
__all__ = [
    "BusyError",
    "Client",
    "InputError",
    "LimitError",
    "PulseResult",
    "ScansideError",
    "ScansideWarning",
    "SetupError",
    "ShimResult",
    "T1rhoResult",
    "design_pulse",
    "design_shim",
    "fit_t1rho",
]

# Loaded on first use, so that `scanside --help` does not wait for NumPy and numba.
_HOMES = {
    "Client": "client",
    "PulseResult": "jobs.pulse.result",
    "ShimResult": "jobs.shim.result",
    "T1rhoResult": "jobs.t1rho.result",
    "design_pulse": "jobs.pulse.solve",
    "design_shim": "jobs.shim.solve",
    "fit_t1rho": "jobs.t1rho.solve",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'scanside' has no attribute {name!r}")
    return getattr(import_module(f"scanside.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
