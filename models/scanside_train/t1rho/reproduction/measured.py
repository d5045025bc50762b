"""Tables 5, 6, 8 and 9 and the error maps: every method beside least squares, on a stack of the user's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.jobs.t1rho.solve import fit_t1rho
from scanside.t1rho.models import TRAINED_MODELS, SignalModel
from scanside.t1rho.status import Status
from scanside_train.t1rho.metrics import mnad, nrmse
from scanside_train.t1rho.reproduction.report import Report, Row
from scanside_train.t1rho.reproduction.voxels import timed_fit

_REFERENCE = "nls"
_VARIANTS = {
    _REFERENCE: {"method": "nls", "preset": "relaxed"},
    "rnls": {"method": "rnls"},
    "dl": {"method": "dl"},
    **{
        f"hybrid {preset}": {"preset": preset} for preset in ("ultrafast", "superfast", "standard", "relaxed")
    },
}
_COLOUR_PERCENTILE = 95


@dataclass(frozen=True)
class Region:
    """Measured images `(x, y, z, n)`, their times, and the voxels to compare on."""

    name: str
    images: NDArray[np.number]
    tsl_ms: NDArray[np.float64]
    mask: NDArray[np.bool_]


def read_region(name: str, stack: list[Path], mask: Path | None, tsl_ms: str | None) -> Region:
    """Read by a first fit, so that the stack may be anything that the service takes."""
    result = fit_t1rho(stack, tsl_ms, mask, method="nls", motion="none")
    assert result.images is not None
    fitted = ~np.isin(result.maps["status"], (Status.NOT_FITTED, Status.FAILED))
    return Region(name, result.images, np.array(result.summary["tsl_ms"]), fitted)


def compare(report: Report, region: Region) -> None:
    """Fits the region with every model and method, and adds the table and error maps to the report."""
    report.section(
        f"Tables 5, 6, 8 and 9: measured data, {region.name}",
        "Under the paper's bounds, with the networks that this installation serves. There is no truth, so "
        "MNAD (percent) and NRMSE are against `nls`, over the voxels that it determines. NRMSR is the "
        "median. The figures show the slice with the most such voxels: each map, and its squared difference "
        "from `nls`.",
    )
    rows = [row for model in TRAINED_MODELS.values() for row in _compare_model(report, region, model)]
    report.table(f"measured-{region.name}", rows)


def _compare_model(report: Report, region: Region, model: SignalModel) -> list[Row]:
    fits = {}
    for variant, options in _VARIANTS.items():
        try:
            fits[variant] = timed_fit(
                region.images, region.tsl_ms, region.mask, model=model.name, bounds="paper", **options
            )
        except InputError as error:  # As with too few times for this model; the rest can go on.
            report.note(f"Left out: {model.name} by `{variant}`. {error}")
            if variant == _REFERENCE:
                return []
    reference = fits[_REFERENCE][0]
    counted = region.mask & (reference["status"] != Status.UNDETERMINED)
    if not counted.any():
        report.note(f"Left out: {model.name}, which is undetermined in every voxel.")
        return []
    _error_maps(report, region.name, model, {variant: maps for variant, (maps, _) in fits.items()}, counted)
    return [
        {"model": model.name, "map": name, "method": variant, "voxels": int(counted.sum())}
        | {"MNAD": mnad(maps[name][counted], reference[name][counted])}
        | {"NRMSE": nrmse(maps[name][counted], reference[name][counted])}
        | {"NRMSR": float(np.median(maps["nrmsr"][counted])), "seconds": seconds}
        for name in model.default_bounds
        for variant, (maps, seconds) in fits.items()
    ]


def _error_maps(
    report: Report,
    region: str,
    model: SignalModel,
    fits: Mapping[str, Mapping[str, NDArray[np.float32]]],
    counted: NDArray[np.bool_],
) -> None:
    fullest = np.atleast_3d(counted).sum((0, 1)).argmax()

    def slice_of(volume: NDArray[np.number]) -> NDArray[np.number]:
        return np.atleast_3d(np.where(counted, volume, np.nan))[..., fullest].T

    for name in model.default_bounds:
        values = np.stack([slice_of(maps[name]) for maps in fits.values()])
        with report.figure(f"measured-{region}-{model.name}-{name}", 2, len(fits)) as axes:
            rows = ((name, values, "viridis"), ("squared difference", (values - values[0]) ** 2, "magma"))
            for panels, (label, pictures, colours) in zip(axes, rows, strict=True):
                top = np.nanpercentile(pictures, _COLOUR_PERCENTILE, axis=(1, 2)).max()
                for panel, variant, picture in zip(panels, fits, pictures, strict=True):
                    image = panel.imshow(picture, cmap=colours, vmin=0, vmax=top, interpolation="nearest")
                    panel.set(title=variant, xticks=[], yticks=[])
                panel.figure.colorbar(image, ax=panels, label=label)
