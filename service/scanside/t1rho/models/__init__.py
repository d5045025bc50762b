"""The signal models, simplest first: the order of `model_choice`."""

from scanside.t1rho.models.base import Bounds, Parameter, SignalModel
from scanside.t1rho.models.biexp import BIEXP
from scanside.t1rho.models.mono import MONO
from scanside.t1rho.models.stretched import STRETCHED

__all__ = ["MODELS", "Bounds", "Parameter", "SignalModel"]

MODELS = {model.name: model for model in (MONO, STRETCHED, BIEXP)}
