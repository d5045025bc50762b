"""Maps as derived 16-bit MR series in the source's study, which consoles and PACS show reliably.

The UIDs follow from the source images, the options and the values, so a result sent twice is stored once.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray
from pydicom.uid import MRImageStorage

from scanside import __version__
from scanside.formats.dicom.elements import Elements, image_files, uid_from
from scanside.formats.dicom.origin import Origin
from scanside.formats.files.outgoing import Encoded
from scanside.formats.t1rho.quantise import scale_in_words, scale_of, stored
from scanside.runtime.run import Run
from scanside.t1rho.map_names import main_first, unit_of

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
_UNIT_NAMES |= {"nT": "nanotesla", "nT/V": "nanotesla per volt"}
_SPELLED = str.maketrans({"ρ": "rho", "°": " deg", "×": "x", "µ": "u", "−": "-", "–": "-", "…": "..."})
_LONGEST_COMMENT = 10_000
_MR_IMAGE = {
    "SOPClassUID": MRImageStorage,
    "Modality": "MR",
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


def write_maps(
    maps: Mapping[str, NDArray[Any]], summary: Mapping[str, Any], origin: Origin, run: Run
) -> Iterator[list[Encoded]]:
    """One series per map, the main map first. Each is encoded when it is asked for."""
    identity = identity_of(origin, summary, summary["tsl_ms"])
    shared = in_the_study(origin, summary["warnings"]) | _about_the_fit(summary)
    for number, name in enumerate(main_first(maps), series_number(origin, 1)):
        elements = shared | {"SeriesNumber": number}
        yield map_series(name, maps[name], unit_of(name), elements, origin, identity, run, maps["status"])


def identity_of(origin: Origin, summary: Mapping[str, Any], *more: Any) -> str:
    options = {key: value for key, value in summary["options"].items() if key != "format"}
    return json.dumps([origin.source_uids, options, *more, summary["warnings"], __version__])


def series_number(origin: Origin, place: int) -> int:
    return _SERIES_PER_SOURCE * (abs(origin.series_numbers[0]) % 10**7) + place


def map_series(
    name: str,
    values: NDArray[Any],
    unit: str,
    shared: Elements,
    origin: Origin,
    identity: str,
    run: Run,
    status: NDArray[Any] | None = None,
) -> list[Encoded]:
    step, offset = scale_of(name, values, _MOST_STORED, status)
    planes = run.map(lambda plane: stored(plane, step, offset, _MOST_STORED), list(values.T))
    geometry = {key: list(origin.header.numbers(key)) for key in ("ImageOrientationPatient", "PixelSpacing")}
    elements = shared | geometry | _about_the_map(name, values, unit, step, offset)
    places = [{"ImagePositionPatient": list(position)} for position in origin.planes]
    return series_files(name, planes, elements, places, identity)


def series_files(
    name: str, planes: list[NDArray[np.uint16]], shared: Elements, own: Sequence[Elements], identity: str
) -> list[Encoded]:
    """One file per `(rows, columns)` plane, with the `shared` elements and its entry in `own`."""
    checksum = 0
    for plane in planes:
        checksum = isal_zlib.crc32(plane.data, checksum)
    series_uid, (rows, columns) = uid_from(identity, name, checksum), planes[0].shape
    images = (
        (
            {"SOPInstanceUID": uid_from(series_uid, number), "InstanceNumber": number} | elements,
            plane.tobytes(),
        )
        for number, (plane, elements) in enumerate(zip(planes, own, strict=True), 1)
    )
    contents = image_files(
        shared | {"SeriesInstanceUID": series_uid, "Rows": rows, "Columns": columns}, images
    )
    return [
        Encoded("application/dicom", f"{name}/{number:04}.dcm", [content])
        for number, content in enumerate(contents, 1)
    ]


def in_the_study(origin: Origin, warnings: Sequence[str]) -> Elements:
    """What every image of ours has: the source's patient and study, and the pixels' layout."""
    header = origin.header
    elements: Elements = {keyword: header.raw(keyword) for keyword in _REQUIRED}
    elements |= {keyword: raw for keyword in _OPTIONAL if (raw := header.raw(keyword))}
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        elements[keyword] = elements[keyword] or uid_from(origin.source_uids, keyword)
    if "BodyPartExamined" not in elements:
        elements.setdefault("Laterality", b"")
    return elements | _MR_IMAGE | {"ImageComments": comment(" ".join(warnings))}


def _about_the_fit(summary: Mapping[str, Any]) -> Elements:
    options, frequency = summary["options"], summary["spin_lock_hz"]
    times = " ".join(f"{time:g}" for time in summary["tsl_ms"])
    derivation = f"{options['model']} model, {options['method']} method; spin-lock times {times} ms"
    return {
        "ImageType": ["DERIVED", "SECONDARY", "OTHER", "T1RHO MAP"],
        "DerivationDescription": derivation
        + (f"; spin-lock frequency {frequency:g} Hz" if frequency else ""),
    }


def _about_the_map(name: str, values: NDArray[Any], unit: str, step: float, offset: float) -> Elements:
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
        "SeriesDescription": f"scanside {name} ({scale_in_words(step, offset, unit)})",
        "RescaleIntercept": offset,
        "RescaleSlope": step,
        "RescaleType": "US" if unit in ("1", "arbitrary") else unit,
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


def comment(text: str) -> str:
    return in_ascii(text)[:_LONGEST_COMMENT]


def in_ascii(text: str) -> str:
    """The source's character set stays in force, and ASCII is safe in all of them."""
    return text.translate(_SPELLED).encode("ascii", "replace").decode()
