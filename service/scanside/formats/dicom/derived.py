"""Maps as derived 16-bit MR series in the source's study, which consoles and PACS show reliably.

The UIDs follow from the source images, the options and the values, so a result sent twice is stored once.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import MRImageStorage

from scanside import __version__
from scanside.formats.archive import checksum
from scanside.formats.dicom.elements import Elements, encoded, file_start, uid_from
from scanside.formats.dicom.origin import Origin
from scanside.formats.map_names import main_first, unit_of
from scanside.formats.sources import Encoded
from scanside.runtime.run import Run

# Present even where the source lacks them.
_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
    *("FrameOfReferenceUID", "PositionReferenceIndicator", "Manufacturer"),
    *("MRAcquisitionType", "SliceThickness", "RepetitionTime", "EchoTrainLength"),
)
_OPTIONAL = (
    *("SpecificCharacterSet", "InstitutionName", "StudyDescription", "BodyPartExamined", "Laterality"),
    *("IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight"),
    *("MagneticFieldStrength", "ImagingFrequency", "ImagedNucleus", "SpacingBetweenSlices"),
)
_MOST_STORED = 2**16 - 1
_SERIES_PER_SOURCE = 100
_UNIT_NAMES = {"ms": "millisecond", "deg": "degree", "1": "no units", "arbitrary": "arbitrary unit"}


def write_maps(maps: Mapping[str, NDArray[Any]], summary: Mapping[str, Any], origin: Origin) -> list[Encoded]:
    """One series per map, the main map first."""
    names = main_first(maps)
    options = {key: value for key, value in summary["options"].items() if key != "format"}
    identity = json.dumps([origin.source_uids, options, summary["tsl_ms"], summary["warnings"], __version__])
    shared = _from_source(origin) | _about_the_fit(summary)
    first_number = _SERIES_PER_SOURCE * (abs(origin.series_numbers[0]) % 10**7) + 1

    files = []
    for number, name in enumerate(names, first_number):
        files += _series(name, maps[name], shared | {"SeriesNumber": number}, origin, identity)
    return files


def _series(
    name: str, values: NDArray[Any], shared: Elements, origin: Origin, identity: str
) -> list[Encoded]:
    step, offset = _scale(name, values)
    planes = Run().map(lambda plane: _stored(plane, step, offset), list(values.T))
    series_uid = uid_from(identity, name, checksum([plane.data for plane in planes]))
    rows, columns = planes[0].shape
    own = {"SeriesInstanceUID": series_uid, "Rows": rows, "Columns": columns}
    constant = encoded(shared | own | _about_the_map(name, values, step, offset))
    files = []
    for number, (plane, position) in enumerate(zip(planes, origin.planes, strict=True), 1):
        uid = uid_from(series_uid, number)
        varying = encoded(
            {"SOPInstanceUID": uid, "InstanceNumber": number, "ImagePositionPatient": list(position)}
        )
        start = file_start(uid, constant | varying, plane.nbytes)
        files.append(Encoded("application/dicom", f"{name}/{number:04}.dcm", [start, plane.data.cast("B")]))
    return files


def _scale(name: str, values: NDArray[Any]) -> tuple[float, float]:
    """The value of one stored step, and of a stored 0. Fixed by the kind of map wherever its values allow,
    because some consoles show stored values."""
    if values.dtype.kind != "f":
        return 1, 0
    unit = unit_of(name)
    if unit == "deg":
        return 0.01, 0 if name.endswith("_se") else -200
    usual = {"ms": 0.001 if name.startswith("short") else 0.1, "1": 1e-4}.get(unit)
    if usual and (name.endswith("_se") or name == "nrmsr"):  # Boundless in noise, so they saturate.
        return usual / 10 if unit == "ms" else usual, 0
    highest = min(float(np.fmax.reduce(values, axis=None, initial=0)), float(np.finfo(np.float32).max))
    needed = 10.0 ** math.ceil(math.log10(highest / _MOST_STORED)) if highest else 0
    return max(usual or 0, needed) or 1, 0


def _stored(plane: NDArray[Any], step: float, offset: float) -> NDArray[np.uint16]:
    """0 is kept for voxels that have no value."""
    if plane.dtype.kind != "f":
        return np.ascontiguousarray(plane, "<u2")
    with np.errstate(all="ignore"):
        steps = np.clip(np.rint((plane - offset) / step), 1, _MOST_STORED)
    return np.ascontiguousarray(np.fmax(steps, 0), "<u2")


def _from_source(origin: Origin) -> Elements:
    header = origin.header
    elements: Elements = {keyword: header.raw(keyword) for keyword in _REQUIRED}
    elements |= {keyword: raw for keyword in _OPTIONAL if (raw := header.raw(keyword))}
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        elements[keyword] = elements[keyword] or uid_from(origin.source_uids, keyword)
    if "BodyPartExamined" not in elements:
        elements.setdefault("Laterality", b"")
    return elements | {
        keyword: list(header.numbers(keyword)) for keyword in ("ImageOrientationPatient", "PixelSpacing")
    }


def _about_the_fit(summary: Mapping[str, Any]) -> Elements:
    options, frequency = summary["options"], summary["spin_lock_hz"]
    times = " ".join(f"{time:g}" for time in summary["tsl_ms"])
    derivation = f"{options['model']} model, {options['method']} method; spin-lock times {times} ms"
    return {
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "ImageType": ["DERIVED", "SECONDARY", "OTHER", "T1RHO MAP"],
        "DerivationDescription": derivation
        + (f"; spin-lock frequency {frequency:g} Hz" if frequency else ""),
        "ImageComments": _ascii(" ".join(summary["warnings"]))[:10_000],
        "SoftwareVersions": f"scanside {__version__}",
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        "ScanOptions": b"",
        "EchoTime": b"",
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
    }


def _about_the_map(name: str, values: NDArray[Any], step: float, offset: float) -> Elements:
    unit = unit_of(name)
    shown = "" if unit in ("1", "arbitrary") else f" {unit}"
    low, high = _window(name, values)
    code = {"CodeValue": "[arb'U]" if unit == "arbitrary" else unit, "CodingSchemeDesignator": "UCUM"}
    mapping = {
        "LUTExplanation": name,
        "MeasurementUnitsCodeSequence": code | {"CodeMeaning": _UNIT_NAMES[unit]},
        "LUTLabel": name[:16],
        "RealWorldValueFirstValueMapped": int(values.dtype.kind == "f"),
        "RealWorldValueLastValueMapped": _MOST_STORED,
        "RealWorldValueIntercept": offset,
        "RealWorldValueSlope": step,
    }
    return {
        "SeriesDescription": f"scanside {name} (stored x {step:g}{f' {offset:+g}' if offset else ''}{shown})",
        "RescaleIntercept": offset,
        "RescaleSlope": step,
        "RescaleType": shown.strip() or "US",
        "WindowCenter": (low + high) / 2,
        "WindowWidth": max(high - low, 1),
        "RealWorldValueMappingSequence": mapping,
    }


def _window(name: str, values: NDArray[Any]) -> tuple[float, float]:
    if name == "phase_deg":
        return -180, 180
    sample = values[:: math.ceil(len(values) / 32), :: math.ceil(values.shape[1] / 32)]
    finite = sample[np.isfinite(sample)]
    if name.endswith("_ms") and finite.size:  # Fluid and noise lie far above tissue.
        return 0, 2.5 * float(np.median(finite))
    return 0, float(np.percentile(finite, 99)) if finite.size else 1


def _ascii(text: str) -> str:
    """The source's character set stays in force, and ASCII is safe in all of them."""
    return text.replace("ρ", "rho").replace("°", " deg").replace("×", "x").encode("ascii", "replace").decode()
