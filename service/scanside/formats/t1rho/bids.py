"""Maps as NIfTI files with BIDS sidecars."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside import __version__
from scanside.formats.arrays import nifti
from scanside.formats.files.outgoing import Encoded, json_file
from scanside.formats.files.text import SOFTWARE, SOFTWARE_KEY
from scanside.formats.t1rho.times import SPIN_LOCK_TIME
from scanside.runtime.run import Run
from scanside.t1rho.map_names import is_map, main_first, unit_of
from scanside.volume import Grid

_BIDS_NAME = re.compile(r"sub-.*_T1rho")


def write_maps(
    maps: Mapping[str, NDArray[Any]],
    grid: Grid,
    summary: Mapping[str, Any],
    stem: str | None,
    suffix: str,
    run: Run,
) -> list[Encoded]:
    """Each map under its own name; or, with a `stem`, the main map as that and the rest beside it."""
    names = main_first(maps)
    stems = {name: name if stem is None else stem if name == names[0] else f"{stem}_{name}" for name in names}

    def files_of(name: str) -> tuple[Encoded, Encoded]:
        values, unit = np.atleast_3d(maps[name]), unit_of(name)
        if _BIDS_NAME.fullmatch(stems[name]):  # Tools take a file of this name to be in seconds.
            values, unit = values / np.float32(1000), "s"
        image = nifti.write(values, grid, stems[name] + suffix, f"scanside, unit {unit}", run)
        return image, json_file(_sidecar(name, unit, summary), f"{stems[name]}.json", indent=2)

    images, sidecars = zip(*run.map(files_of, names), strict=True)
    whole_summary = json_file(summary, "summary.json" if stem is None else f"{stem}_summary.json", indent=2)
    return [*images, *sidecars, whole_summary]


def earlier_maps(folder: Path, stem: str | None, suffix: str) -> Iterator[Path]:
    """The files that `write_maps` has left in a folder under these arguments, as their sidecars show."""
    prefix = "" if stem is None else f"{stem}_"
    for path in sorted(folder.glob("*.json")):
        if not (path.name.startswith(prefix) and is_map(name := path.stem.removeprefix(prefix))):
            continue
        with suppress(OSError, ValueError, AttributeError):
            if _identity(name).items() <= json.loads(path.read_bytes()).items():
                yield from (path, path.with_suffix(suffix))


def _identity(name: str) -> dict[str, Any]:
    return {"Description": name.replace("_ms", ""), SOFTWARE_KEY: SOFTWARE}


def _sidecar(name: str, unit: str, summary: Mapping[str, Any]) -> dict[str, Any]:
    """BIDS gives acquisition times in seconds. A map's own unit is in `Units`."""
    options = summary["options"]
    fields = _identity(name) | {
        "Units": unit,
        SPIN_LOCK_TIME: [time / 1e3 for time in summary["tsl_ms"]],
        "SpinLockFrequency": summary["spin_lock_hz"],
        "EstimationAlgorithm": f"{options['model']} model, {options['method']} method",
        "EstimationSoftwareVer": __version__,
        "Warnings": summary["warnings"],
    }
    return {key: value for key, value in fields.items() if value is not None}
