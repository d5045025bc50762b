"""The options of a T1ρ fit."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from scanside.errors import InputError
from scanside.options import AnyCase, Options, quoted, split_list
from scanside.t1rho.models import MODELS, SignalModel, preparations
from scanside.t1rho.protocol import Protocol

if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[*MODELS, "auto"]

MOST_COILS = 128
_PAPER_LONGEST_MS = 300.0
_ITERATION_CAPS = {"ultrafast": 10, "superfast": 50, "relaxed": 500}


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
    """What to fit, and how. Each field's docstring is its help text at every door."""

    model: Annotated[ModelName, AnyCase] = "mono"
    """The signal model: `mono`, `stretched`, `biexp` or `mono-offset`. `auto` gives each voxel the simplest
    of the first three that its data support."""
    method: Annotated[Literal["hybrid", "dl", "nls", "rnls"], AnyCase] = "hybrid"
    """`hybrid`: the network's start, refined. `dl`: the network alone. `nls`: a closed-form start, refined.
    `rnls`: less noise, from a weak prior and from the neighbours that a network finds alike."""
    preset: Annotated[Literal["ultrafast", "superfast", "standard", "relaxed"], AnyCase] = "standard"
    """The cap on iterations: 10 for `ultrafast`, 50 for `superfast`, 200 for `standard` (300 with the
    stretched model) and 500 for `relaxed`. Most voxels need under five."""
    bounds: dict[str, Range] | Literal["paper"] | None = None
    """The range of each map, as `t1rho_ms=1:300,beta=0.3:1`. `paper` takes the HDNLS paper's, which stop at
    300 ms, below the time of fluid."""
    noise: Annotated[Literal["auto", "gaussian", "rician"], AnyCase] = "auto"
    """`auto` measures the noise floor of magnitudes, and removes it where the images show one. `gaussian`
    removes none, and `rician` that of one channel."""
    noise_coils: Annotated[float, Field(ge=1, le=MOST_COILS)] | None = None
    """The effective count of channels in a root-sum-of-squares floor, 1 to 128. Only with `noise=auto`. By
    default it is measured in air."""
    noise_sigma: Annotated[float, Field(gt=0, le=1e30)] | None = None
    """One standard deviation of the noise for the whole volume, per real component, in the images' unit. By
    default it is measured."""
    uncertainty: bool = False
    """Adds a map of standard errors for each parameter, such as `t1rho_ms_se`."""
    motion: Annotated[Literal["auto", "rigid", "deformable", "none"], AnyCase] = "auto"
    """`auto` corrects the motion that the data prove, rigid or not. `rigid` and `deformable` move every image
    in that way. `none` leaves them as they are."""
    skip: tuple[float, ...] | Literal["first"] | None = None
    """The times to leave out, in ms, or `first` for the shortest."""
    valid_ms: Range | None = None
    """Only voxels whose `t1rho_ms` or `long_ms` is in this range, as `0:100`, count in the summaries."""
    prior_weight: Weight = 1.0
    """For `rnls`: the strength of the in-voxel prior. 0 turns it off."""
    spatial_weight: Weight = 1.0
    """For `rnls`: the most that a neighbour counts, where the voxel counts 1. 0 turns pooling off."""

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
        self._check_bounds(self.signal_models, protocol_known=False)
        if self.method == "dl" and not all(model.has_network for model in self.signal_models):
            raise ValueError(
                f"method: dl needs a network, and model={self.model} has none. Use method=hybrid"
            )
        for name in ("prior_weight", "spatial_weight"):
            if self.method != "rnls" and getattr(self, name) != 1:
                raise ValueError(f"{name}: only method=rnls uses it. Choose that method, or leave it out")
        if self.noise_coils and self.noise != "auto":
            raise ValueError(
                f"noise_coils: noise={self.noise} sets the floor itself. Leave out one of the two"
            )
        if self.method == "dl" and (option := self.floor_option):
            raise ValueError(f"{option}: the network alone cannot remove the noise floor. Use method=hybrid")
        if self.method == "dl" and self.model == "auto":
            raise ValueError(
                "model: auto compares least-squares minima, which method=dl does not give. "
                "Use method=hybrid, or name a model"
            )
        return self

    def _check_bounds(self, models: tuple[SignalModel, ...], *, protocol_known: bool) -> None:
        if not isinstance(self.bounds, dict):
            return
        known = {p.name: p for model in (*self.signal_models, *models) for p in model.parameters}
        for name, (low, high) in self.bounds.items():
            may_come = self.model == "mono" and (
                name == preparations.T2.name or preparations.frequency_in(name)
            )
            if name not in known and (protocol_known or not may_come):
                raise ValueError(
                    f"bounds: model={self.model} has no bound on {quoted(name)}"
                    f"{' for this series' * protocol_known}. Use {', '.join(known)}"
                )
            lowest, highest = known.get(name, preparations.T2).widest
            if low < lowest or high > highest:
                raise ValueError(f"bounds: {name} is out of range. Keep it within {lowest:g}:{highest:g}")
        for model in models:
            self.bounds_for(model)

    def models_for(self, protocol: Protocol) -> tuple[SignalModel, ...]:
        """The models to fit to such a series. Raises `InputError` if the options do not suit it."""
        models = self.signal_models
        if not protocol.is_one_decay:
            series = "a series with T2 preparations" if protocol.has_t2 else "several spin-lock frequencies"
            if self.model != "mono":
                raise InputError(
                    f"model: only mono can fit {series}. Use model=mono, or send the images of one "
                    "preparation alone."
                )
            if self.method == "dl":
                raise InputError(f"method: there is no network for {series}. Use method=hybrid.")
            models = (preparations.model_for(protocol),)
        try:
            self._check_bounds(models, protocol_known=True)
        except ValueError as error:
            raise InputError(f"{error}.") from None
        return models

    @property
    def floor_option(self) -> str | None:
        """The name of the option that insists on a noise floor, if one does."""
        return "noise_coils" if self.noise_coils else "noise" if self.noise == "rician" else None

    @property
    def pools(self) -> bool:
        """Whether a voxel's neighbours count in its fit."""
        return self.method == "rnls" and self.spatial_weight > 0

    @property
    def signal_models(self) -> tuple[SignalModel, ...]:
        """The one model that was named, or all that `auto` chooses among."""
        if self.model == "auto":
            return tuple(model for model in MODELS.values() if model.auto_penalty is not None)
        return (MODELS[self.model],)

    def bounds_for(
        self, model: SignalModel, protocol: Protocol | None = None
    ) -> dict[str, tuple[float, float]]:
        """The bounds of each of the model's parameters, in its map's unit, to suit the protocol if given."""
        bounds = model.default_bounds
        if self.bounds == "paper":
            return {name: (low, min(high, _PAPER_LONGEST_MS)) for name, (low, high) in bounds.items()}
        given = self.bounds or {}
        adjusted = {**bounds, **model.adjust_bounds(given, protocol), **given}
        return {name: adjusted[name] for name in bounds}

    def iteration_cap(self, model: SignalModel) -> int:
        """The most steps that one descent may take."""
        if self.method == "dl":
            return 0
        return model.standard_cap if self.preset == "standard" else _ITERATION_CAPS[self.preset]
