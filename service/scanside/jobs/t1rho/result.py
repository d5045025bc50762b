"""What `fit_t1rho` returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.spreadsheet import write_csv
from scanside.jobs.results import BaseResult, Record, read_npz, require_study
from scanside.jobs.t1rho import T1RHO
from scanside.jobs.t1rho.tables import region_rows
from scanside.runtime.run import Run
from scanside.t1rho.map_names import is_map, main_first
from scanside.volume import Affine, Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from scanside.formats.dicom.origin import Origin


class _T1rhoRecord(Record):
    array_fields = ("tsl_ms", "mean_signal", "fitted_signal")


class T1rhoResult(BaseResult):
    """Maps and the summary's fields read as attributes: `result.t1rho_ms`, `result.status_counts`."""

    job = T1RHO
    record_type = _T1rhoRecord

    def __init__(
        self,
        maps: dict[str, NDArray[Any]],
        summary: dict[str, Any],
        affine: Affine | None = None,
        images: NDArray[Any] | None = None,
        origin: Origin | None = None,
        *,
        labels: NDArray[Any] | None = None,
        layers: NDArray[Any] | None = None,
    ) -> None:
        self.maps = maps
        self.summary = summary
        self.affine = affine
        """From a voxel's index to RAS millimetres, where the images had a position."""
        self.images = images
        """As they were fitted, after `skip` and motion correction, in the order of `summary["tsl_ms"]`."""
        self.labels = labels
        """The regions as they were summarised, on the maps' grid."""
        self.layers = layers
        """With `layers=2`: 1 where a region is deep, and 2 where it is superficial."""
        self._origin = origin

    @classmethod
    def from_npz(cls, content: bytes | memoryview) -> Self:
        """The result that an `npz` reply holds."""
        summary, maps = read_npz(content)
        affine, images = maps.pop("affine", None), maps.pop("images", None)
        labels, layers = maps.pop("labels", None), maps.pop("layers", None)
        return cls(maps, summary, affine, images, labels=labels, layers=layers)

    def __getattr__(self, name: str) -> Any:
        maps = vars(self).get("maps", {})
        return maps[name] if name in maps else super().__getattr__(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.maps]

    def __repr__(self) -> str:
        return (
            f"T1rhoResult(shape={self.status.shape}, maps={list(self.maps)}, warnings={len(self.warnings)})"
        )

    def plot(self) -> Figure:
        """The maps over the anatomy."""
        from scanside.report.t1rho import figure

        return figure(self.summary, self._with_regions, self.images, self.affine)

    def dicom_series(self, run: Run | None = None) -> Iterator[list[Encoded]]:
        """The files of the `dicom` format, encoded a map at a time."""
        from scanside.formats.dicom.derived import write_maps

        # A DICOM pixel cannot hold a label past 16 bits.
        maps = {name: array for name, array in self._with_regions.items() if array.dtype != "u4"}
        return write_maps(maps, self.summary, require_study(self._origin), run or Run())

    @property
    def _with_regions(self) -> dict[str, NDArray[Any]]:
        """As a file, the label map is called `regions`, so that it never lands on the user's `labels`."""
        regions = {"regions": self.labels, "layers": self.layers}
        return self.maps | {name: array for name, array in regions.items() if array is not None}

    def _arrays(self) -> dict[str, Any]:
        main = main_first(self.maps)[0]
        first = {"affine": self.affine, "status": self.status, main: self.maps[main]}
        first |= {"labels": self.labels, "layers": self.layers}
        first["images"] = self.images if self.options.with_images else None
        return {name: array for name, array in first.items() if array is not None} | self.maps

    def _nifti(self, stem: str | None, suffix: str, run: Run) -> list[Encoded]:
        from scanside.formats.t1rho import bids

        grid = Grid(self.status.shape, self.affine, self.summary["input"]["voxel_mm"])
        return bids.write_maps(self._with_regions, grid, self.summary, stem, suffix, run)

    def _earlier(self, format: str, folder: Path, stem: str | None, suffix: str) -> Iterable[Path]:
        if format == "dicom":
            return [path for path in folder.glob(f"*/{'[0-9]' * 4}.dcm") if is_map(path.parent.name)]
        from scanside.formats.t1rho import bids

        return bids.earlier_maps(folder, stem, suffix)

    def _html(self) -> str:
        from scanside.report.t1rho import html

        return html(self.summary, self._with_regions, self.images, self.affine)

    def _own_files(self, format: str, run: Run) -> list[Encoded]:
        if format == "dicom":
            return [file for series in self.dicom_series(run) for file in series]
        if not self.summary["regions"]:
            raise InputError(
                "format: csv lists regions, and this fit has none. Fit with labels, or with format=csv."
            )
        return [write_csv(region_rows(self.summary), "t1rho.csv")]
