"""Maps as derived 16-bit MR series in the source's study, which consoles and PACS show reliably.

The UIDs follow from the source images, the options and the values, so a result sent twice is stored once.
"""

import json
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
from scanside.formats.t1rho.quantise import scale_in_words, scale_of, stored, tissue_of, window_of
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
_UNIT_NAMES |= {"nT": "nanotesla", "nT/V": "nanotesla per volt", "/s": "per second"}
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
    tissue = tissue_of(maps)
    for number, name in enumerate(main_first(maps), series_number(origin, 1)):
        elements = shared | {"SeriesNumber": number}
        yield map_series(
            name, maps[name], unit_of(name), elements, origin, identity, run, maps["status"], tissue
        )


def identity_of(origin: Origin, summary: Mapping[str, Any], *more: object) -> str:
    """All that a result depends on but its values, as text to make UIDs from."""
    options = {key: value for key, value in summary["options"].items() if key != "format"}
    return json.dumps([origin.source_uids, options, *more, summary["warnings"], __version__])


def series_number(origin: Origin, place: int) -> int:
    """The number of our series at that `place`, from 1 to 99, after its source."""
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
    tissue: NDArray[np.bool_] | None = None,
) -> list[Encoded]:
    """One `(x, y, z)` map as a series. `status` and `tissue` keep air out of its scale and its window."""
    step, offset = scale_of(name, values, _MOST_STORED, status)
    planes = run.map(lambda plane: stored(plane, step, offset, _MOST_STORED), list(values.T))
    geometry = {key: list(origin.header.numbers(key)) for key in ("ImageOrientationPatient", "PixelSpacing")}
    window = window_of(name, values, tissue)
    elements = shared | geometry | _about_the_map(name, unit, step, offset, values.dtype.kind != "f", window)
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
    options = summary["options"]
    columns = (
        ("spin-lock times", "tsl_ms", "ms"),
        ("T2 preparations", "t2_prep_ms", "ms"),
        ("spin-lock frequency", "spin_lock_hz", "Hz"),
    )
    phrases = [f"{options['model']} model, {options['method']} method"] + [
        f"{words} {' '.join(f'{value:g}' for value in np.atleast_1d(summary[key]))} {unit}"
        for words, key, unit in columns
        if summary.get(key)
    ]
    return {
        "ImageType": ["DERIVED", "SECONDARY", "OTHER", "T1RHO MAP"],
        "DerivationDescription": "; ".join(phrases)[:1024],
    }


def _about_the_map(
    name: str, unit: str, step: float, offset: float, is_count: bool, window: tuple[float, float]
) -> Elements:
    code = {"CodeValue": "[arb'U]" if unit == "arbitrary" else unit, "CodingSchemeDesignator": "UCUM"}
    elements: Elements = {
        "SeriesDescription": f"scanside {name} ({scale_in_words(step, offset, unit)})"[:64],
        "RealWorldValueMappingSequence": {
            "LUTExplanation": name,
            "MeasurementUnitsCodeSequence": code | {"CodeMeaning": _UNIT_NAMES[unit]},
            "LUTLabel": name[:16],
            "RealWorldValueFirstValueMapped": int(not is_count),
            "RealWorldValueLastValueMapped": _MOST_STORED,
            "RealWorldValueIntercept": offset,
            "RealWorldValueSlope": step,
        },
    }
    low, high = window
    # dcmtk, and viewers built on it, cut rescaled values to whole numbers, which leaves a fraction one grey.
    if is_count or not (unit in ("1", "/s") or name.endswith("_se") or name.startswith(("short", "offset"))):
        rescale_type = "US" if unit in ("1", "arbitrary") else unit
        elements |= {"RescaleIntercept": offset, "RescaleSlope": step, "RescaleType": rescale_type}
    else:
        low, high = (min((end - offset) / step, _MOST_STORED) for end in window)
    # DICOM's linear window runs from centre - width / 2 to centre + width / 2 - 1 (PS3.3 C.11.2.1.2.1).
    return elements | {"WindowCenter": (low + high + 1) / 2, "WindowWidth": high - low + 1}


def comment(text: str) -> str:
    """Text that fits `ImageComments`."""
    return in_ascii(text)[:_LONGEST_COMMENT]


def in_ascii(text: str) -> str:
    """The source's character set stays in force, and ASCII is safe in all of them."""
    return text.translate(_SPELLED).encode("ascii", "replace").decode()
