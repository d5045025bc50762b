"""What a map's name says of it, for the writers, the report and the page. All comes from the models."""

from collections.abc import Iterable

from scanside.t1rho.models import MODELS
from scanside.t1rho.models.preparations import AT_FREQUENCY, DISPERSION, T2, frequency_in

_DECLARED = {each.name: each.title for model in MODELS.values() for each in model.maps}
_DECLARED |= {AT_FREQUENCY.name: AT_FREQUENCY.title, T2.name: T2.title, DISPERSION.name: DISPERSION.title}
_MAIN_MAPS = [*dict.fromkeys(model.parameters[0].name for model in MODELS.values()), AT_FREQUENCY.name]
_SIGNALS = {"amplitude", *(each.name for m in MODELS.values() for each in m.derived if each.is_signal)}
_UNITS = {"_ms": "ms", "_deg": "deg", "_per_s": "/s"}

EFFECTIVE_NEIGHBOURS = "effective_neighbours"
"""The map of how many independent voxels each pooled signal is worth."""
TITLES = _DECLARED | {
    "amplitude": "Amplitude",
    "phase_deg": "Phase (°)",
    "nrmsr": "Misfit (NRMSR)",
    "model_choice": "Model chosen",
    EFFECTIVE_NEIGHBOURS: "Effective neighbours",
}
"""Of every map but the status and the standard errors. `{}` stands for a frequency."""


def is_map(name: str) -> bool:
    """Whether some fit gives a map of this name."""
    return name in ("status", "regions", "layers") or _pattern(name.removesuffix("_se")) in TITLES


def title_of(name: str) -> str:
    """The heading of a map that `TITLES` covers."""
    return TITLES[_pattern(name)].replace("{}", frequency_in(name) or "")


def fitted_maps(names: Iterable[str]) -> list[str]:
    """Those that a model declares: its parameters, and what it derives from them."""
    return [name for name in names if _pattern(name) in _DECLARED]


def main_first(names: Iterable[str]) -> list[str]:
    """The names, with that of the main relaxation time at the front."""
    ranks = {name: rank for rank, name in enumerate(_MAIN_MAPS)}
    return sorted(names, key=lambda name: ranks.get(_pattern(name), len(ranks)))


def unit_of(name: str) -> str:
    """In UCUM, where 1 stands for no unit; or `arbitrary`. A standard error has its parameter's."""
    parameter = name.removesuffix("_se")
    unit = next((unit for ending, unit in _UNITS.items() if parameter.endswith(ending)), "1")
    return "arbitrary" if parameter in _SIGNALS else unit


def _pattern(name: str) -> str:
    return AT_FREQUENCY.name if frequency_in(name) else name
