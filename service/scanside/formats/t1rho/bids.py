"""Maps as NIfTI files with BIDS sidecars."""

import glob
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
from scanside.formats.t1rho.times import SPIN_LOCK_TIME, T2_PREPARATION
from scanside.runtime.run import Run
from scanside.t1rho.map_names import main_first, unit_of
from scanside.volume import Grid

_BIDS_NAME = re.compile(r"(sub-.*?)(?:_desc-([^_]+))?_(T1rho|T2map|T2starmap)")
# BIDS has no suffix for errors and shape parameters, so those keep the main map's, and differ in `desc`.
_BIDS_SUFFIXES = {"amplitude": "S0map", "t2": "T2map"} | dict.fromkeys(
    ("status", "model_choice", "regions", "layers"), "dseg"
)


def write_maps(
    maps: Mapping[str, NDArray[Any]],
    grid: Grid,
    summary: Mapping[str, Any],
    stem: str | None,
    suffix: str,
    run: Run,
) -> list[Encoded]:
    """Each map under its own name; or, with a `stem`, the main map as that and the rest beside it.

    Under a BIDS name, every file has one, times are in seconds, and the summary is in the main sidecar.
    """
    main, *_ = names = main_first(maps)
    is_bids = bool(_BIDS_NAME.fullmatch(stem or ""))

    def files_of(name: str) -> tuple[Encoded, Encoded]:
        values, unit = np.atleast_3d(maps[name]), unit_of(name)
        if is_bids and unit == "ms":
            values, unit = values / np.float32(1000), "s"
        own_stem = stem if stem and name == main else _stem_beside(stem, name)
        fields = _sidecar(name, unit, summary) | ({"Summary": summary} if is_bids and name == main else {})
        image = nifti.write(values, grid, own_stem + suffix, f"scanside, unit {unit}", run)
        return image, json_file(fields, f"{own_stem}.json", indent=2)

    images, sidecars = zip(*run.map(files_of, names), strict=True)
    whole_summary = [] if is_bids else [json_file(summary, f"{_stem_beside(stem, 'summary')}.json", indent=2)]
    return [*images, *sidecars, *whole_summary]


def earlier_maps(folder: Path, stem: str | None, suffix: str) -> Iterator[Path]:
    """The files that `write_maps` has left in a folder under these arguments, as their sidecars show."""
    prefix, bids = f"{stem}_" if stem else "", _BIDS_NAME.fullmatch(stem or "")
    for path in folder.glob(glob.escape(bids[1] if bids else prefix) + "*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            fields = json.loads(path.read_bytes())
            if bids and path.stem == f"{prefix}summary" and "tsl_ms" in fields:
                yield path
            named = _description(path.stem.removeprefix(prefix)) == fields["Description"]
            named |= bool(bids) and path.stem == _stem_beside(stem, fields["Description"])
            if named and fields[SOFTWARE_KEY] == SOFTWARE and "Summary" not in fields:
                yield from (path, path.with_suffix(suffix))


def _stem_beside(stem: str | None, name: str) -> str:
    """As `knee_beta` beside `knee`, and `sub-01_desc-t1rhoSe_T1rho` beside `sub-01_T1rho`."""
    if (bids := _BIDS_NAME.fullmatch(stem or "")) is None:
        return f"{stem}_{name}" if stem else name
    entities, own_label, suffix = bids.groups()
    first, *others = filter(None, (own_label, *re.split(r"[\W_]", _description(name))))
    label = first + "".join(map(str.capitalize, others))
    return f"{entities}_desc-{label}_{_BIDS_SUFFIXES.get(_description(name).removesuffix('_se'), suffix)}"


def _description(name: str) -> str:
    return name.replace("_ms", "")


def _sidecar(name: str, unit: str, summary: Mapping[str, Any]) -> dict[str, Any]:
    """BIDS gives acquisition times in seconds. A map's own unit is in `Units`."""
    options, t2_ms = summary["options"], summary.get("t2_prep_ms")
    fields = {
        "Description": _description(name),
        SOFTWARE_KEY: SOFTWARE,
        "Units": unit,
        SPIN_LOCK_TIME: [time / 1e3 for time in summary["tsl_ms"]],
        T2_PREPARATION: t2_ms and [time / 1e3 for time in t2_ms],
        "SpinLockFrequency": summary["spin_lock_hz"],
        "SkullStripped": False,
        "EstimationAlgorithm": f"{options['model']} model, {options['method']} method",
        "EstimationSoftwareVer": __version__,
        "Warnings": summary["warnings"],
    }
    return {key: value for key, value in fields.items() if value is not None}
