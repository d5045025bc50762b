"""The signal models. A new one is a file here and a line in `_FILES`."""

from importlib import import_module

from scanside.t1rho.models.base import Bounds, Derived, Parameter, SignalModel

__all__ = ["MODELS", "TRAINED_MODELS", "Bounds", "Derived", "Parameter", "SignalModel"]

# Those that take part in `auto` are numbered in this order in the map `model_choice`.
_FILES = (
    "mono",
    "stretched",
    "biexp",
    "mono_offset",
)

MODELS: dict[str, SignalModel] = {
    model.name: model for model in (import_module(f"{__name__}.{file}").MODEL for file in _FILES)
}
TRAINED_MODELS = {name: model for name, model in MODELS.items() if model.has_network}
