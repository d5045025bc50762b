"""What `design_pulse` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json
from typing_extensions import override

from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded
from scanside.formats.pulse import playout
from scanside.formats.shim.convention import Convention
from scanside.jobs.pulse import PULSE
from scanside.jobs.pulse.axes import FileAxes
from scanside.jobs.results import BaseResult, Record, read_npz
from scanside.jobs.tables import Summary
from scanside.ptx.result import from_polar
from scanside.runtime.run import Run
from scanside.volume import Affine, Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from scanside.pulse.result import PulseDesign

_IMAGES = ("affine", "flip_deg", "baseline_flip_deg", "mask")
_WAVEFORMS = ("rf_volts", "gradient_mt_m")


class _PulseRecord(Record):
    array_fields = ("magnitude", "phase_deg", "volts", "gradient_mt_m", "centre_mm")

    def __getattr__(self, name: str) -> Any:
        if name == "rf_volts" and name in self:  # Complex, which JSON cannot hold.
            return from_polar(*map(np.array, self[name].values()))
        if name == "weights" and "scale" in self:
            return from_polar(self.scale * self.magnitude, self.phase_deg)
        return super().__getattr__(name)


class PulseResult(BaseResult):
    """The reply's fields read as attributes: `result.pulses[0].rf_volts`, `result.overall.nrmse`."""

    job = PULSE
    record_type = _PulseRecord

    flip_deg: NDArray[np.float32]
    """The predicted flip angle, in the maps' spatial shape; NaN outside `mask`."""
    baseline_flip_deg: NDArray[np.float32]
    mask: NDArray[np.bool_]
    affine: Affine
    """From a voxel's index to RAS millimetres."""

    def __init__(self, summary: Summary, arrays: Mapping[str, NDArray[Any]]) -> None:
        """`arrays` holds the images, and the waveforms as `(pulses, samples, ...)`, padded with zeros."""
        self.affine, self.flip_deg, self.baseline_flip_deg, self.mask = (arrays[name] for name in _IMAGES)
        self._stored = {name: arrays[name] for name in (*_IMAGES, *_WAVEFORMS)}
        self._figures = summary

    @cached_property
    def summary(self) -> Summary:  # type: ignore[override]
        """The JSON reply. It is made when first asked for, since spokes have 100,000 samples to list."""
        pulses = []
        for pulse, rf, gradient in zip(
            self._figures["pulses"], *map(self._stored.__getitem__, _WAVEFORMS), strict=True
        ):
            rf = rf[: pulse["samples"]]
            polar = {"magnitude": np.abs(rf).tolist(), "phase_deg": np.angle(rf, deg=True).tolist()}
            pulses.append(pulse | {"rf_volts": polar, "gradient_mt_m": gradient[: pulse["samples"]].tolist()})
        return self._figures | {"pulses": pulses}

    @property
    @override
    def warnings(self) -> list[str]:
        return list(self._figures["warnings"])

    @classmethod
    def of(
        cls,
        design: PulseDesign,
        affine: Affine,
        shape: tuple[int, ...],
        axes: FileAxes,
        finish: Callable[[Summary], Summary] = dict,
    ) -> Self:
        """Returns a design in this site's convention, with its images in that spatial shape.

        `finish` adds to the summary what the design does not know.
        """
        channels = len(design.baseline.magnitude)
        convention, summary = Convention.of_site(channels), design.reply()
        longest = max(len(pulse.rf_volts) for pulse in design.pulses)
        rf, gradient = (
            np.zeros((len(design.pulses), longest, channels), complex),
            np.zeros((len(design.pulses), longest, 3)),
        )
        for index, (pulse, fields) in enumerate(zip(design.pulses, summary["pulses"], strict=True)):
            count = len(pulse.rf_volts)
            rf[index, :count], gradient[index, :count] = (
                convention.weights_out(pulse.rf_volts),
                pulse.gradient_mt_m,
            )
            sizes = np.abs(rf[index])
            most_loaded = int(np.square(sizes).sum(axis=0).argmax()) + 1
            fields |= {"samples": count, "volts": sizes.max(axis=0).tolist(), "peak_channel": most_loaded}
        convention.reply_out(summary, [summary["baseline"]])
        summary["site"] = {
            "conjugate_weights": convention.conjugate,
            "gradient_axes": axes.gradient_axes,
        }
        summary["unplayable"] = axes.unplayable
        summary["warnings"] += filter(None, [axes.unplayable, *playout.warnings(design.pulses)])
        images = {name: getattr(design, name).reshape(shape) for name in _IMAGES[1:]}
        return cls(finish(summary), images | {"affine": affine, "rf_volts": rf, "gradient_mt_m": gradient})

    @classmethod
    def from_npz(cls, content: bytes | memoryview) -> Self:
        """Returns the result that an `npz` reply holds. It can write every format."""
        return cls(*read_npz(content))

    def __repr__(self) -> str:
        count, nrmse = len(self._figures["pulses"]), self._figures["overall"]["nrmse"]
        return f"PulseResult(pulses={count}, nrmse={nrmse:.3f}, warnings={len(self.warnings)})"

    @override
    def save(self, path: str | PathLike[str], *, format: str | None = None, force: bool = False) -> None:
        if self.job.output_suffix(path) == ".ini" and (count := len(self._figures["pulses"])) > 1:
            raise InputError(
                f"output: an .ini holds one pulse, and there are {count}. Save them as a .zip or a folder."
            )
        super().save(path, format=format, force=force)

    def plot(self) -> Figure:
        """Draws the flip angles before and after, and one pulse's waveforms."""
        from scanside.report.pulse import figure

        return figure(self.summary, self._stored)

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return self._stored

    def _summary_text(self) -> str:
        """Without the waveforms, which the files that hold it have as arrays."""
        return to_json(self._figures, ensure_ascii=True, inf_nan_mode="null").decode()

    def _nifti(self, stem: str | None, suffix: str, run: Run) -> list[Encoded]:
        from scanside.formats.arrays import nifti

        name, grid = f"{stem or 'flip_deg'}{suffix}", Grid(self.mask.shape, self.affine)
        description = "Predicted flip angle in degrees"
        return [nifti.write(np.atleast_3d(self.flip_deg), grid, name, description, run, self._summary_text())]

    def _html(self) -> str:
        from scanside.report.pulse import html

        return html(self.summary, self._stored)

    def _own_files(self, format: str, run: Run) -> list[Encoded]:
        FileAxes(self._figures["site"]["gradient_axes"], self._figures["unplayable"]).require()
        waveforms = zip(self._figures["pulses"], *(self._stored[name] for name in _WAVEFORMS), strict=True)
        played = [playout.at_isocentre(pulse, rf, g, self._figures["site"]) for pulse, rf, g in waveforms]
        if format == "ini":
            from scanside.formats.pulse.ini import write_ini

            return write_ini(played, self._figures, run)
        from scanside.formats.pulse.pulseq import write_pulseq

        return [write_pulseq(played, self._figures, run)]
