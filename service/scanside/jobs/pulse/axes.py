"""The axes of the files that a scanner plays. With one mirrored, a pulse is worse than none."""

from typing import NamedTuple, Self

from scanside.errors import InputError
from scanside.jobs.pulse.options import PulseRequest
from scanside.settings import settings


class FileAxes(NamedTuple):
    """What is known of them. A pulse's predicted figures hold on any axes, so only the files need it."""

    gradient_axes: str | None
    unplayable: str | None
    """Why no such file can be written, if none can."""

    @classmethod
    def of(cls, options: PulseRequest, maps_axes_guessed: bool) -> Self:
        """Returns a request's. The phantom check is what finds the gradients' axes, so it needs none."""
        axes = options.gradient_axes or settings().gradient_axes
        if axes is None and options.kind == "phantom-check":
            axes = "RAS"
        if axes is None:
            return cls(
                None,
                "gradient_axes: is needed for an .ini or .seq file, since a mirrored axis spoils a pulse. "
                "Find it by playing kind=phantom-check, and give it as this option or as "
                "SCANSIDE_GRADIENT_AXES. For a simulation, give RAS.",
            )
        if maps_axes_guessed:
            return cls(
                axes,
                "map_axes: is needed for an .ini or .seq file, since an AdjDataUser does not say which way "
                "its axes run in the patient. Give it for untilted slices, as SAL, or send the maps' DICOM.",
            )
        return cls(axes, None)

    def require(self) -> None:
        """Raises `InputError` if a file cannot be written."""
        if self.unplayable:
            raise InputError(self.unplayable)
