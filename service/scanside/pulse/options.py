"""The options of a pulse design."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from scanside.options import AnyCase
from scanside.ptx.options import Limit, PtxOptions

MOST_POINTS, MOST_PULSE_MS = 16, 20
MOST_WEIGHTS = 256
"""Of points times channels. A step of the solver takes time as the cube of this."""
DEFAULT_GRADIENT_MT_M, DEFAULT_SLEW_T_M_S = 40.0, 150.0

_DEFAULT_POINTS = {"kt-points": 5, "spokes": 2, "phantom-check": 8}


class PulseOptions(PtxOptions):
    """Which pulse to design, for which flip angle, and within which limits."""

    kind: Annotated[Literal["kt-points", "spokes", "phantom-check"], AnyCase] = "kt-points"
    """`kt-points` gives one pulse for the volume, and `spokes` one for each slice. `phantom-check` gives a
    pattern that shows the scanner's gradient axes."""
    points: Annotated[int, Field(ge=1, le=MOST_POINTS)] | None = None
    """How many sub-pulses: up to 16, or 256 over the channels if fewer. By default 5, or 2 for spokes."""
    flip_angle_deg: Annotated[float, Field(ge=0.01, le=180)] | None = None
    """The flip angle wanted in every voxel, up to 180. Required."""
    pulse_ms: Annotated[float, Field(ge=0.01, le=MOST_PULSE_MS)] | None = None
    """The time from the first RF sample to the last, up to 20. Spokes add their ramps and refocusing lobe.
    Required."""
    slice_mm: Annotated[float, Field(ge=0.1, le=500)] | None = None
    """For spokes: the slice's full width at half maximum. By default the maps' slice spacing."""
    time_bandwidth: Annotated[float, Field(ge=1, le=16)] = 2.0
    """For spokes: the time-bandwidth product of each Hamming-windowed sinc. More gives a sharper slice."""
    max_power_ratio: Limit = 4.0
    """The limit on RF energy, as a multiple of the baseline's when that is played as one sub-pulse of the
    same length. `inf` lifts it."""
    max_gradient_mt_m: Annotated[float, Field(ge=0.1, le=1e3)] | None = None
    """The limit on each RAS axis's gradient. By default it comes from the scanner's files, or is 40."""
    max_slew_t_m_s: Annotated[float, Field(ge=1, le=1e4)] | None = None
    """The limit on each RAS axis's slew rate. By default it comes from the scanner's files, or is 150."""

    @property
    def sub_pulses(self) -> int:
        """`points`, or its default for this kind."""
        return self.points or _DEFAULT_POINTS[self.kind]

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.kind != "spokes" and (self.slice_mm is not None or self.time_bandwidth != 2):
            option = "time_bandwidth" if self.slice_mm is None else "slice_mm"
            raise ValueError(f"{option}: has no effect on {self.kind}. Set kind to spokes, or leave it out")
        if self.kind == "phantom-check" and self.points is not None:
            raise ValueError("points: has no effect on phantom-check. Leave it out")
        return self
