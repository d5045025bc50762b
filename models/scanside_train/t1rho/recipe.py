"""What defines a training run. The same recipe gives the same model on the same machine."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from scanside.options import AnyCase, Numbers, Options
from scanside.samples import PAPER_TSL_MS
from scanside.t1rho.inputs import checked_protocol
from scanside.t1rho.models import TRAINED_MODELS, Bounds, SignalModel
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside_train.recipes import Seed, command_line

if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[*TRAINED_MODELS]

PAPER_NOISE = 0.02
_DEFAULT_SAMPLES = {"adaptive": 1_000_000, "paper": 100_000}

Samples = Annotated[int, Field(ge=1000, le=10_000_000)]


def _as_typed(value: object) -> object:
    """The command line hands `1,10,30` over as a list of one word."""
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _rising(times: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted(times))


class Recipe(Options):
    """The options of `scanside-train t1rho`. Each field's docstring is its help text."""

    model: Annotated[ModelName, AnyCase] = "mono"
    """The signal model."""
    network: Annotated[Literal["adaptive", "paper"], AnyCase] = "adaptive"
    """`adaptive`: small and fast, like the shipped ones. `paper`: 7 layers of 512, as published."""
    tsl_ms: Annotated[Numbers, BeforeValidator(_as_typed), AfterValidator(_rising)] | None = None
    """The only times that the model will serve. By default any times; for `paper`, the paper's."""
    bounds: str | None = None
    """The bounds to train within, written as for a fit. By default any; for `paper`, the model's own."""
    noise: Annotated[float, Field(gt=0, le=0.5)] = PAPER_NOISE
    """The noise's standard deviation over the amplitude. `adaptive` trains on 0.4 to 2.5 times this."""
    epochs: PositiveInt = 100
    """Passes of training. A checkpoint is saved after each."""
    samples: Samples | None = None
    """Simulated voxels: for `adaptive`, new ones per epoch (1,000,000); for `paper`, in all (100,000)."""
    seed: Seed = 0
    """Of the simulation and the first weights."""

    @model_validator(mode="after")
    def _check_as_a_fit_would(self) -> Self:
        checked_protocol(Protocol(self.main_tsl_ms), self._fit_options())
        return self

    def _fit_options(self) -> T1rhoOptions:
        return T1rhoOptions.parse({"model": self.model, "bounds": self.bounds})

    @property
    def name(self) -> str:
        """The model's name, which is also its folder's."""
        return f"t1rho-{self.model}"

    @property
    def signal_model(self) -> SignalModel:
        """The signal model that `model` names."""
        return TRAINED_MODELS[self.model]

    @property
    def sample_count(self) -> int:
        """`samples`, or its default for this network."""
        return self.samples or _DEFAULT_SAMPLES[self.network]

    @property
    def main_tsl_ms(self) -> tuple[float, ...]:
        """The times that the model's error is measured at."""
        return PAPER_TSL_MS if self.tsl_ms is None else self.tsl_ms

    @property
    def main_bounds(self) -> Bounds:
        """The bounds that the model's error is measured within, in the maps' units."""
        return self._fit_options().bounds_for(self.signal_model)

    @property
    def serves_any_times(self) -> bool:
        """Whether the model is trained on random lists of times."""
        return self.network == "adaptive" and self.tsl_ms is None

    @property
    def serves_any_bounds(self) -> bool:
        """Whether the model is trained on random bounds."""
        return self.network == "adaptive" and self.bounds is None

    @property
    def command(self) -> str:
        """The command line that repeats this run."""
        return command_line("t1rho", self.model_dump(exclude_none=True))
