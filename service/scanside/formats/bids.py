"""Maps as NIfTI files with BIDS sidecars."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside import __version__
from scanside.formats import nifti
from scanside.formats.map_names import main_first, unit_of
from scanside.formats.sources import Encoded, json_file
from scanside.formats.times import SPIN_LOCK_TIME
from scanside.runtime.run import Run
from scanside.volume import Grid


def write_maps(
    maps: Mapping[str, NDArray[Any]], grid: Grid, summary: Mapping[str, Any], stem: str | None, suffix: str
) -> list[Encoded]:
    """Each map under its own name; or, with a `stem`, the main map as that and the rest beside it."""
    names = main_first(maps)
    stems = {name: name if stem is None else stem if name == names[0] else f"{stem}_{name}" for name in names}

    def write(name: str) -> Encoded:
        return nifti.write(np.atleast_3d(maps[name]), grid, stems[name] + suffix, f"scanside {name}")

    sidecars = [json_file(_sidecar(name, summary), f"{stems[name]}.json", indent=2) for name in names]
    whole_summary = json_file(summary, "summary.json" if stem is None else f"{stem}_summary.json", indent=2)
    return [*Run().map(write, names), *sidecars, whole_summary]


def _sidecar(name: str, summary: Mapping[str, Any]) -> dict[str, Any]:
    """BIDS gives acquisition times in seconds. A map's own unit is in `Units`."""
    options = summary["options"]
    fields = {
        "Description": name,
        "Units": unit_of(name),
        SPIN_LOCK_TIME: [time / 1e3 for time in summary["tsl_ms"]],
        "SpinLockFrequency": summary["spin_lock_hz"],
        "EstimationAlgorithm": f"{options['model']} model, {options['method']} method",
        "EstimationSoftwareName": "scanside",
        "EstimationSoftwareVer": __version__,
        "Warnings": summary["warnings"],
    }
    return {key: value for key, value in fields.items() if value is not None}
