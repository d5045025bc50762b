"""Philips PAR/REC, read by nibabel, as frames: DICOM's rules for series, components and scaling then hold."""

import io
import re
import warnings

import numpy as np
from nibabel.parrec import PARRECHeader, parse_PAR_header
from pydicom.uid import ExplicitVRLittleEndian

from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.pixels import Pixels
from scanside.formats.files.file import File
from scanside.formats.limits import Reading, check_size
from scanside.formats.parts.image_types import IMAGINARY, MAGNITUDE, PHASE, REAL
from scanside.formats.parts.series_choice import Exam, SeriesFacts
from scanside.formats.t1rho.times import TimeTag, in_ms, time_in_text
from scanside.volume import LPS_TO_RAS

# Its warning of several repetition times concerns a fourth voxel size, which is not used.
warnings.filterwarnings("ignore", "multiple TRs", module=r"nibabel\.parrec")

_KIND = "PAR/REC"
_COMPONENTS = dict(enumerate((MAGNITUDE, REAL, IMAGINARY, PHASE)))
_LONGEST_LINE = 500
_LINES_OF_PREAMBLE = 120


def read_frames(par: File, rec: File | None, tag: TimeTag | None, reading: Reading) -> list[Frame]:
    """One frame per image line. A survey in several planes, or a file of calculated maps, gives none."""
    if rec is None:
        raise par.error("is a PAR header without its pixels. Send the .REC of the same name with it.")
    with par.parsing(_KIND), np.errstate(all="ignore"):
        least_lines = par.size // _LONGEST_LINE
        reading.count_files(par.part, least_lines)
        text = bytes(par.read()).decode("latin-1")
        reading.count_files(par.part, max(0, text.count("\n") - _LINES_OF_PREAMBLE - least_lines))
        if not re.search(r"image export tool +V4(\.[12])?\s*\n", text):
            raise par.error("is a PAR header of a version other than 4 to 4.2. Export the series as DICOM.")
        general, images = parse_PAR_header(io.StringIO(text))
        planes = np.unique(np.column_stack([images["image angulation"], images["slice orientation"]]), axis=0)
        if len(planes) > 1 or _COMPONENTS.keys().isdisjoint(images["image_type_mr"].tolist()):
            return []
        header = PARRECHeader(general, images)
        columns, rows, count = map(int, header.get_rec_shape())
        pixels = Pixels(
            rec, count, rows, columns, header.get_data_dtype(), 0, False, ExplicitVRLittleEndian, 0
        )
        check_size(par.part, "arrays would decode", pixels.nbytes)
        scaling = np.array(
            [images[name] for name in ("rescale slope", "scale slope", "rescale intercept", "echo_time")]
        )
        if sorted(images["index in REC file"]) != list(range(count)) or min(columns, rows) < 1:
            raise par.damaged(_KIND)
        lps = LPS_TO_RAS @ header.get_affine()
        spacing = np.linalg.norm(lps[:3, :3], axis=0)
        if not (np.isfinite(scaling).all() and np.isfinite(lps).all() and spacing.all()):
            raise par.damaged(_KIND)
        if pixels.nbytes != rec.size:
            raise rec.damaged(_KIND)
        reading.paths.update(par.paths)
        facts = SeriesFacts(
            number=general["acq_nr"],
            exam=Exam((general["patient_name"],), general["exam_date"]),
            sequence=general["tech"],
            description=general["protocol_name"][:64],
            repetition_ms=float(np.ravel(general["repetition_time"])[0]),
            is_derived=False,
            is_3d=general["scan_mode"] == "3D",
        )
        orientation = tuple((lps[:3, :2] / spacing[:2]).T.ravel().tolist())
        # A calculated image has a type of its own, or else a sequence other than the magnitudes'.
        sequence = images["scanning sequence"][np.argmax(images["image_type_mr"] == 0)]
        lines = (dict(zip(images.dtype.names, line, strict=True)) for line in images.tolist())
        return [
            Frame(
                pixels=pixels,
                index=line["index in REC file"],
                uid="",
                series_uid=str(general["recon_nr"]),
                facts=facts,
                instance=number,
                echo=line["echo number"],
                order=(line["dynamic scan number"], line["echo number"], line["cardiac phase number"]),
                expected=0,
                position=tuple((lps[:3, 3] + lps[:3, 2] * (line["slice number"] - 1)).tolist()),
                orientation=orientation,
                spacing=(float(spacing[1]), float(spacing[0])),
                thickness=float(spacing[2]),
                component=_COMPONENTS.get(line["image_type_mr"], MAGNITUDE),
                image_type=str(line["image_type_mr"]),
                is_acquired=line["image_type_mr"] in _COMPONENTS and line["scanning sequence"] == sequence,
                is_mosaic=False,
                vendor="PHILIPS",
                comments="",
                echo_ms=line["echo_time"],
                tagged_ms=_tagged_ms(line.get(tag.name), facts.description, tag) if tag else None,
                slope=line["rescale slope"] or 1,
                intercept=line["rescale intercept"],
                philips_scale=line["scale slope"],
                kind=_KIND,
            )
            for number, line in enumerate(lines, 1)
        ]


def _tagged_ms(column: object, protocol_name: str, tag: TimeTag) -> float | None:
    unit = tag.unit or "ms"
    value = time_in_text(protocol_name, unit) if tag.name in ("ProtocolName", "SeriesDescription") else column
    return in_ms(value, unit) if isinstance(value, int | float) else None
