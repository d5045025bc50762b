"""The options of a T1ρ fit."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from scanside.options import AnyCase, Options, quoted, split_list
from scanside.t1rho.models import MODELS, SignalModel

_PAPER_LONGEST_MS = 300.0
_ITERATION_CAPS = {"ultrafast": 10, "superfast": 50, "standard": 200, "relaxed": 500}
_STANDARD_STRETCHED_CAP = 300
# What a user's bounds may span, so that every model stays finite in float32.
_WIDEST_MS = (1e-3, 1e6)
_WIDEST_SHAPE = {"beta": (0.01, 2.0), "long_fraction": (0.0, 1.0)}


def _split_range(value: Any) -> Any:
    ends = value.split(":") if isinstance(value, str) else value
    ends = ends.tolist() if hasattr(ends, "tolist") else ends
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError(f"{quoted(value)} is not a range. Write low:high, as in 1:300")
    return ends


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError(f"{ends[0]:g}:{ends[1]:g} holds no value. Write low:high, with low below high")
    return ends


Range = Annotated[tuple[float, float], BeforeValidator(_split_range), AfterValidator(_rising)]
Weight = Annotated[float, Field(ge=0, le=1000)]


def _split_bounds(text: str) -> dict[str, str]:
    bounds: dict[str, str] = {}
    for entry in filter(None, re.split(r"[,;\s]+", "".join(map(str.strip, re.split(r"([=:])", text))))):
        name, equals, ends = entry.partition("=")
        if not equals:
            raise ValueError(
                f"{quoted(entry)} is not a bound. Write name=low:high, with a point for decimals, "
                "as in t1rho_ms=1:300,beta=0.3:1, or write paper"
            )
        if name in bounds:
            raise ValueError(f"names {quoted(name)} twice. Give it once")
        bounds[name] = ends
    return bounds


class T1rhoOptions(Options):
    model: Annotated[Literal["mono", "stretched", "biexp", "auto"], AnyCase] = "mono"
    """The signal model. `auto` takes, per voxel, the simplest one that the data support."""
    method: Annotated[Literal["hybrid", "dl", "nls", "rnls"], AnyCase] = "hybrid"
    """`hybrid`: the network's start, refined. `dl`: the network alone. `nls`: a closed-form start, refined.
    `rnls`: regularised by an in-voxel prior and an edge-preserving spatial penalty."""
    preset: Annotated[Literal["ultrafast", "superfast", "standard", "relaxed"], AnyCase] = "standard"
    """The iteration cap: 10, 50, 200 (300 for `stretched`) or 500."""
    bounds: dict[str, Range] | Literal["paper"] | None = None
    """Per map, as `t1rho_ms=1:300,beta=0.3:1`; or `paper`, which stops every time at 300 ms."""
    noise: Annotated[Literal["gaussian", "rician"], AnyCase] = "gaussian"
    """`rician` removes the noise floor's bias from magnitude images."""
    noise_sigma: Annotated[float, Field(gt=0, le=1e30)] | None = None
    """The noise's standard deviation per real component, in the images' unit. By default it is estimated."""
    uncertainty: bool = False
    """Adds a standard error per parameter, as `t1rho_ms_se`."""
    motion: Annotated[Literal["auto", "rigid", "none"], AnyCase] = "auto"
    """`auto`: correct the images that moved. `rigid`: all of them. `none`: leave them as they are."""
    skip: tuple[float, ...] | Literal["first"] | None = None
    """Times to drop, in ms; or `first`, the shortest."""
    valid_ms: Range | None = None
    """Only voxels whose `t1rho_ms` or `long_ms` is in this range, as `0:100`, count in the summaries."""
    prior_weight: Weight = 1.0
    """For `rnls`: the strength of the in-voxel prior. 0 turns it off."""
    spatial_weight: Weight = 1.0
    """For `rnls`: the strength of the spatial penalty. 0 turns it off."""

    @field_validator("bounds", mode="before")
    @classmethod
    def _read_bounds(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.strip().lower()
        return text if text == "paper" else _split_bounds(text) or None

    @field_validator("skip", mode="before")
    @classmethod
    def _read_skip(cls, value: Any) -> Any:
        word = value.strip().lower() if isinstance(value, str) else None
        if value is None or word in ("", "none"):
            return None
        return word if word == "first" else split_list(value)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if isinstance(self.bounds, Mapping):
            self._check_bounds(self.bounds)
        for name in ("prior_weight", "spatial_weight"):
            if self.method != "rnls" and getattr(self, name) != 1:
                raise ValueError(f"{name}: only method=rnls uses it. Choose that method, or leave it out")
        if self.method == "dl" and self.noise == "rician":
            raise ValueError("noise: the network alone cannot remove the noise floor. Use method=hybrid")
        if self.method in ("dl", "rnls") and self.model == "auto":
            raise ValueError(
                f"model: auto compares least-squares minima, which method={self.method} does not give. "
                "Use method=hybrid, or name a model"
            )
        return self

    def _check_bounds(self, given: Mapping[str, tuple[float, float]]) -> None:
        known = dict.fromkeys(p.name for model in self.signal_models for p in model.parameters)
        for name, (low, high) in given.items():
            if name not in known:
                raise ValueError(
                    f"bounds: model={self.model} has no bound on {quoted(name)}. Use {', '.join(known)}"
                )
            lowest, highest = _WIDEST_SHAPE.get(name, _WIDEST_MS)
            if low < lowest or high > highest:
                raise ValueError(f"bounds: {name} is out of range. Keep it within {lowest:g}:{highest:g}")
        if "short_ms" in known:
            bounds = self.bounds_for(MODELS["biexp"])
            (shortest, short_end), (long_start, longest) = bounds["short_ms"], bounds["long_ms"]
            if not shortest < short_end <= long_start < longest:
                raise ValueError(
                    "bounds: short_ms and long_ms overlap, so the two could swap. "
                    "Let short_ms end where long_ms starts, or below"
                )

    @property
    def signal_models(self) -> tuple[SignalModel, ...]:
        return tuple(MODELS.values()) if self.model == "auto" else (MODELS[self.model],)

    def bounds_for(self, model: SignalModel) -> dict[str, tuple[float, float]]:
        """The bounds of each of the model's maps."""
        bounds = model.default_bounds
        if not isinstance(self.bounds, Mapping):
            longest = _PAPER_LONGEST_MS if self.bounds == "paper" else float("inf")
            return {name: (low, min(high, longest)) for name, (low, high) in bounds.items()}
        given = {name: ends for name, ends in self.bounds.items() if name in bounds}
        # The default of one component gives way to the user's range for the other.
        if "short_ms" in given:
            bounds["long_ms"] = (max(bounds["long_ms"][0], given["short_ms"][1]), bounds["long_ms"][1])
        if "long_ms" in given:
            bounds["short_ms"] = (bounds["short_ms"][0], min(bounds["short_ms"][1], given["long_ms"][0]))
        return bounds | given

    def iteration_cap(self, model: SignalModel) -> int:
        if self.method == "dl":
            return 0
        if self.preset == "standard" and model.name == "stretched":
            return _STANDARD_STRETCHED_CAP
        return _ITERATION_CAPS[self.preset]
