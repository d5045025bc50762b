"""What `design_shim` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded
from scanside.formats.shim.convention import Convention
from scanside.formats.shim.weights_out import WRITERS, written_digits
from scanside.jobs.results import BaseResult, Record, read_npz, require_study
from scanside.jobs.shim import SHIM
from scanside.jobs.shim.stored import migrated
from scanside.runtime.run import Run
from scanside.shim.result import ShimDesign
from scanside.volume import Affine, Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from scanside.formats.dicom.origin import Origin


@dataclass(frozen=True)
class Solved:
    """What a reply does not carry, and the images and rounded weights are made from."""

    design: ShimDesign
    grid: Grid
    convention: Convention
    origin: Origin | None = None


class _ShimRecord(Record):
    array_fields = ("magnitude", "phase_deg", "volts")

    def __getattr__(self, name: str) -> Any:
        if name == "weights" and "phase_deg" in self:  # Complex and as driven, which JSON cannot hold.
            return self.scale * self.magnitude * np.exp(1j * np.radians(self.phase_deg))
        return super().__getattr__(name)


class ShimResult(BaseResult):
    """The reply's fields read as attributes: `result.shims[0].magnitude`, `result.overall.cov`."""

    job = SHIM
    record_type = _ShimRecord

    def __init__(self, summary: dict[str, Any], solved: Solved | None = None) -> None:
        self.summary = summary
        self._solved = solved
        self._written: dict[str, str] = {}

    @classmethod
    def from_npz(cls, content: bytes | memoryview) -> Self:
        """Returns the result that an `npz` reply holds. It can write every format but `dicom`."""
        summary, arrays = read_npz(content)
        result = cls(migrated(summary))
        result.field, result.baseline_field = arrays["field"], arrays["baseline_field"]
        result.mask, result.affine = arrays["mask"], arrays.get("affine")
        result._nulls = {name: array for name, array in arrays.items() if name.endswith("nulls")}
        result._written = {format: str(arrays[format]) for format in WRITERS}
        return result

    def __repr__(self) -> str:
        shims, cov = len(self.summary["shims"]), self.summary["overall"]["cov"]
        return f"ShimResult(shims={shims}, cov={cov:.3f}, warnings={len(self.warnings)})"

    @property
    def weights(self) -> NDArray[np.complex128]:
        """`(shims, channels)`: complex and as driven, in the scanner's convention."""
        return np.array([shim.weights for shim in self.shims])

    @cached_property
    def field(self) -> NDArray[np.float32]:
        """The predicted field as driven, in the maps' spatial shape. NaN in slices that have no shim."""
        return self.solved.design.field().reshape(self.solved.grid.shape)

    @cached_property
    def baseline_field(self) -> NDArray[np.float32]:
        """The field of the baseline, driven to the target."""
        return self.solved.design.baseline_field().reshape(self.solved.grid.shape)

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """The voxels that were shimmed."""
        return self.solved.design.mask.reshape(self.solved.grid.shape)

    @cached_property
    def affine(self) -> Affine | None:
        """From a voxel's index to RAS millimetres, where the maps had a position."""
        return self.solved.grid.affine

    def plot(self) -> Figure:
        """Draws the field before and after, on one scale."""
        from scanside.report.shim import figure

        return figure(self.summary, self._fields, self.affine)

    @property
    def solved(self) -> Solved:
        """The design itself, which only a result made in this process has."""
        if self._solved is None:
            raise InputError("result: came from a reply, which holds no B1+ maps. Design the shim here.")
        return self._solved

    @cached_property
    def _nulls(self) -> dict[str, NDArray[np.bool_]]:
        """The voxels of the overall `null_voxels`. With a target map, the fields alone do not give them."""
        from scanside.shim.region.metrics import NULL_FRACTION, null_mask  # A client needs no numba.

        def nulls(image: NDArray[Any], metrics: str) -> NDArray[np.bool_]:
            low = self.mask & (image < NULL_FRACTION * self.summary[metrics]["mean_field"])
            return null_mask(np.atleast_3d(low)).reshape(low.shape)

        if "target_map" in self.summary["input"]["parts"]:
            return {}
        return {
            "nulls": nulls(self.field, "overall"),
            "baseline_nulls": nulls(self.baseline_field, "overall_baseline"),
        }

    @property
    def _fields(self) -> dict[str, NDArray[Any]]:
        return {**self._nulls, "field": self.field, "baseline_field": self.baseline_field, "mask": self.mask}

    def _arrays(self) -> dict[str, Any]:
        arrays = {"affine": self.affine, "weights": self.weights, **self._fields}
        return {name: array for name, array in arrays.items() if array is not None}

    def _texts(self) -> dict[str, str]:
        """Rounding needs the limits, which a reply does not carry, so it carries the rounded weights."""
        return {format: self._weights_text(format) for format in WRITERS}

    def _nifti(self, stem: str | None, suffix: str, run: Run) -> list[Encoded]:
        from scanside.formats.arrays import nifti

        unit = self.summary["field_unit"] or "the maps' unit"
        name, description = f"{stem or 'field'}{suffix}", f"Predicted B1+ in {unit}"
        grid = Grid(self.mask.shape, self.affine, self.summary["input"]["voxel_mm"])
        return [nifti.write(np.atleast_3d(self.field), grid, name, description, run, self._summary_text())]

    def _html(self) -> str:
        from scanside.report.shim import html

        digits, scale = written_digits(self._weights_text("text"))
        return html(self.summary, self._fields, self.affine, digits, scale)

    def _own_files(self, format: str, run: Run) -> list[Encoded]:
        if format == "dicom":
            from scanside.formats.dicom.shims import write_shim

            origin = require_study(self.solved.origin)
            return write_shim(self.field, self.summary, self._weights_text("text"), origin, run)
        suffix = next(suffix for suffix, formats in SHIM.suffixes.items() if format in formats)
        return [Encoded("text/plain; charset=utf-8", f"shim{suffix}", [self._weights_text(format).encode()])]

    def _weights_text(self, format: str) -> str:
        if format in self._written:
            return self._written[format]
        return WRITERS[format](self.solved.design, self.summary, self.solved.convention)
