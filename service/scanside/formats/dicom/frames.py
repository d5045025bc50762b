"""One record per image, from classic and enhanced files alike. No pixel is read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom.datadict import tag_for_keyword

from scanside.errors import InputError
from scanside.formats.dicom.header import KIND, Header, read_header
from scanside.formats.dicom.pixels import Pixels, pixel_layout
from scanside.formats.dicom.protocol import protocol_value
from scanside.formats.files.file import File
from scanside.formats.files.kinds import unread_kind
from scanside.formats.limits import Reading
from scanside.formats.parts.image_types import IMAGINARY, MAGNITUDE, PHASE, REAL, component_in, is_acquired
from scanside.formats.parts.series_choice import Exam, SeriesFacts
from scanside.formats.t1rho.times import TimeTag, in_ms, time_in_text
from scanside.options import quoted

_PHILIPS_SCALE_SLOPE = 0x2005100E
_GE_PULSE_SEQUENCE = 0x0019109C
_GE_RAW_DATA_RUN = 0x001910A2
_UIH_SLICES_IN_GRID = 0x00651050
_GE_COMPONENT = 0x0043102F
_GE_COMPONENTS = {1: PHASE, 2: REAL, 3: IMAGINARY}


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """One 2D image. Positions are in LPS millimetres, and its value is `slope` × stored + `intercept`."""

    pixels: Pixels
    index: int
    """Among the frames of its file."""
    uid: str
    series_uid: str
    facts: SeriesFacts
    instance: int
    echo: int
    order: tuple[float, ...]
    """Sorts the images of one slice as they were acquired."""
    expected: int
    """The images in the acquisition, where the header says; else 0."""

    position: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    thickness: float

    component: str
    image_type: str
    is_acquired: bool
    is_mosaic: bool
    vendor: str
    comments: str
    echo_ms: float | None
    tagged_ms: float | None

    slope: float
    intercept: float
    philips_scale: float
    """0 where there is none."""
    kind: str = KIND
    """The file's format."""

    @property
    def file(self) -> File:
        """The file that holds its pixels."""
        return self.pixels.file

    @property
    def name(self) -> str:
        """For messages; it holds nothing of the patient's."""
        frame = f"frame {self.index + 1} of " if self.pixels.frames > 1 else ""
        return f"{frame}image {self.instance} of series {self.facts.number} ({self.file.label})"


def read_frames(
    files: Sequence[File], tag: TimeTag | None, reading: Reading, required: bool = True
) -> list[Frame]:
    """The MR images in the files. With `required`, finding none is an error."""
    frames: list[Frame] = []
    for file in files:
        with file.parsing(KIND):
            image = read_header(file)
            if image is None or image.header.number("SamplesPerPixel", 1) != 1:
                continue
            pixels = pixel_layout(file, image)
            reading.count_files(file.part, pixels.frames - 1)
            headers = list(image.header.frames()) or [image.header]
            if len(headers) != pixels.frames:
                raise file.error("has several frames, but no position for each. Export it as classic images.")
            frames += (
                _frame(header, image.header, pixels, index, tag) for index, header in enumerate(headers)
            )
    if required and not frames:
        raise unread_kind(files[0]) or InputError(
            f"{files[0].part}: the DICOM files hold no MR image. Send the scan's own series."
        )
    return frames


def _frame(header: Header, top: Header, pixels: Pixels, index: int, tag: TimeTag | None) -> Frame:
    number, text = header.number, header.text
    image_type = text("FrameType") or text("ImageType")
    vendor = top.text("Manufacturer")[:64].upper()
    instance, echo = int(top.number("InstanceNumber")), int(number("EchoNumbers"))
    echo_ms = header.numbers("EffectiveEchoTime") or header.numbers("EchoTime")
    temporal = number("TemporalPositionIndex") or number("TemporalPositionIdentifier")
    # GE's research sequences number their echoes here alone. In its other series it is constant.
    raw_run = number(_GE_RAW_DATA_RUN, private_vr="SL") if vendor.startswith("GE") else 0
    return Frame(
        pixels=pixels,
        index=index,
        uid=top.text("SOPInstanceUID"),
        series_uid=top.text("SeriesInstanceUID"),
        facts=_facts(header, top, image_type),
        instance=instance,
        echo=echo,
        order=(temporal, echo, number("AcquisitionNumber"), raw_run, instance, index),
        expected=int(number("ImagesInAcquisition")),
        position=header.numbers("ImagePositionPatient"),
        orientation=header.numbers("ImageOrientationPatient"),
        spacing=header.numbers("PixelSpacing"),
        thickness=number("SliceThickness") or number("SpacingBetweenSlices"),
        component=_component(header, image_type, vendor),
        image_type=image_type,
        vendor=vendor,
        # In an enhanced Philips file, only the private copy of a frame's ImageType may tell.
        is_acquired=is_acquired(image_type[:256], vendor) and is_acquired(text("ImageType")[:256], vendor),
        is_mosaic=bool(re.search("MOSAIC|VFRAME", image_type)) or _slices_in_grid(header, vendor) > 1,
        comments=(text("FrameComments") or text("ImageComments"))[:256],
        echo_ms=echo_ms[0] if echo_ms else None,
        tagged_ms=None if tag is None else _tagged_ms(header, tag),
        slope=number("RescaleSlope", 1) or 1,
        intercept=number("RescaleIntercept"),
        philips_scale=number(_PHILIPS_SCALE_SLOPE, private_vr="FL") if "PHILIPS" in vendor else 0,
    )


def exam_of(header: Header) -> Exam:
    """The patient and the visit that a file names."""
    patient = header.text("PatientID")[:64], header.text("PatientName")[:64].rstrip("^")
    return Exam(
        patient, *(header.text(key)[:64] for key in ("StudyInstanceUID", "FrameOfReferenceUID", "StudyDate"))
    )


def _facts(header: Header, top: Header, image_type: str) -> SeriesFacts:
    text = header.text
    return SeriesFacts(
        number=int(top.number("SeriesNumber")),
        exam=exam_of(top),
        sequence=(text("SequenceName") or text("PulseSequenceName") or text(_GE_PULSE_SEQUENCE))[:64],
        description=top.text("SeriesDescription")[:64],
        repetition_ms=header.number("RepetitionTime"),
        is_derived=image_type.startswith("DERIVED"),
        is_3d=text("MRAcquisitionType") == "3D",
    )


def _slices_in_grid(header: Header, vendor: str) -> float:
    return header.number(_UIH_SLICES_IN_GRID) if re.match("UIH|UNITED IMAGING", vendor) else 0


def _component(header: Header, image_type: str, vendor: str) -> str:
    stated = component_in([header.text("ComplexImageComponent"), *image_type.split("\\")[2:]])
    if stated is None and vendor.startswith("GE"):
        stated = _GE_COMPONENTS.get(int(header.number(_GE_COMPONENT, private_vr="SS")))
    return stated or MAGNITUDE


def _tagged_ms(header: Header, tag: TimeTag) -> float | None:
    unit = tag.unit or "ms"
    digits = re.fullmatch(r"\(?(?:0x)?([\dA-F]{4})[, :|]*(?:0x)?([\dA-F]{4})\)?", tag.name, re.IGNORECASE)
    number = int(digits[1] + digits[2], 16) if digits else tag_for_keyword(tag.name)
    if number is not None:
        value = _number_or_text(header, number, unit)
    elif "." in tag.name or "[" in tag.name:
        value = protocol_value(header, tag.name)
    elif tag.required:
        raise InputError(
            f"tsl_tag: {quoted(tag.name)} is no DICOM keyword. "
            "Give one such as InversionTime, or a tag as 0019,10A3."
        )
    else:
        value = None
    return None if value is None else in_ms(value, unit)


def _number_or_text(header: Header, tag: int, unit: str) -> float | None:
    if tag >> 16 == 0x0010:  # The patient's group.
        raise InputError("tsl_tag: names a fact about the patient. Give the tag of the spin-lock time.")
    try:
        values = header.numbers(tag)
    except ValueError:
        text = header.text(tag)
        return time_in_text(text, unit) if text.isprintable() else None
    return values[0] if len(values) == 1 else None
