"""What a map's name says of it."""

from collections.abc import Iterable

from scanside.t1rho.models import MODELS

_MAIN_MAPS = ("t1rho_ms", "long_ms")
_PARAMETERS = {"amplitude", "phase_deg", *(name for m in MODELS.values() for name in m.default_bounds)}

ALL_MAPS = sorted({"status", "nrmsr", "model_choice", *_PARAMETERS, *(f"{name}_se" for name in _PARAMETERS)})


def main_first(names: Iterable[str]) -> list[str]:
    ranks = {name: rank for rank, name in enumerate(_MAIN_MAPS)}
    return sorted(names, key=lambda name: ranks.get(name, len(ranks)))


def unit_of(name: str) -> str:
    """In UCUM, where 1 stands for no unit. A standard error has its parameter's."""
    parameter = name.removesuffix("_se")
    if parameter.endswith(("_ms", "_deg")):
        return parameter.rpartition("_")[2]
    return "arbitrary" if parameter == "amplitude" else "1"
