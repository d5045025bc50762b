"""Text as an image series, which is the one thing that every console can show its operator."""

import textwrap
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from scanside.formats.dicom.derived import comment, in_ascii, in_the_study, series_files, series_number
from scanside.formats.dicom.elements import uid_from
from scanside.formats.dicom.origin import Origin
from scanside.formats.files.outgoing import Encoded

_PLACES = {"weights": 2, "warnings": 98, "error": 99}
_SIDE, _MARGIN, _LINE_HEIGHT, _FONT_SIZE = 768, 48, 24, 19
_COLUMN_WIDTH = 168
_LINE_CHARACTERS = 64
_BODY_LINES = (_SIDE - 2 * _MARGIN) // _LINE_HEIGHT - 2
_WHITE = 255


def write_notice(
    kind: str, sheets: Sequence[Sequence[str]], origin: Origin, identity: str = ""
) -> list[Encoded]:
    """Each sheet is a heading and its lines, and starts a new image. Tabs make columns.

    The text is also in each image's comments, for programs.
    """
    pages = [page for sheet in sheets for page in _pages(*map(in_ascii, sheet))]
    font = ImageFont.load_default(_FONT_SIZE)
    shared = in_the_study(origin, ()) | {
        "ImageType": ["DERIVED", "SECONDARY", "OTHER", f"SCANSIDE {kind[:7].upper()}"],
        "SeriesNumber": series_number(origin, _PLACES[kind]),
        "SeriesDescription": f"scanside {kind}",
        # Its own frame of reference, so that no viewer lays the text over the anatomy.
        "FrameOfReferenceUID": uid_from(origin.source_uids, kind),
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [1, 1],
        "WindowCenter": _WHITE / 2,
        "WindowWidth": _WHITE,
    }
    own = [
        {
            "ImagePositionPatient": [0, 0, index],
            "ImageComments": comment("\r\n".join(page).replace("\t", " ")),
        }
        for index, page in enumerate(pages)
    ]
    planes = [_drawn(page, font) for page in pages]
    return series_files(kind, planes, shared, own, repr((identity, origin.source_uids, pages)))


def _pages(heading: str, *body: str) -> list[list[str]]:
    lines = [
        part
        for line in body
        for part in ([line] if "\t" in line else textwrap.wrap(line, _LINE_CHARACTERS) or [""])
    ]
    starts = range(0, len(lines), _BODY_LINES)
    return [
        [
            heading + (f" (page {page} of {len(starts)})" if starts[1:] else ""),
            "",
            *lines[start:][:_BODY_LINES],
        ]
        for page, start in enumerate(starts, 1)
    ]


def _drawn(page: list[str], font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> NDArray[np.uint16]:
    image = Image.new("L", (_SIDE, _SIDE))
    draw = ImageDraw.Draw(image)
    for row, line in enumerate(page):
        for column, cell in enumerate(line.split("\t")):
            x, y = _MARGIN + column * _COLUMN_WIDTH, _MARGIN + row * _LINE_HEIGHT
            if cell.startswith("-"):  # The font has only a hyphen, and a sign must not be overlooked.
                draw.rectangle((x - 16, y + 11, x - 4, y + 13), _WHITE)
            draw.text((x, y), cell.removeprefix("-"), _WHITE, font)
    return np.asarray(image).astype("<u2")
