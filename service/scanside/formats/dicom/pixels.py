"""The stored values of a file: a view where they are uncompressed, and else decoded in a child process."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import (
    AllTransferSyntaxes,
    ExplicitVRBigEndian,
    JPEGBaseline8Bit,
    JPEGExtended12Bit,
    UncompressedTransferSyntaxes,
)

from scanside.errors import InputError
from scanside.formats.dicom.header import KIND, ImageFile
from scanside.formats.files.file import File
from scanside.formats.isolated.process import run_isolated
from scanside.formats.limits import check_size

_ALWAYS_LOSSY = (JPEGBaseline8Bit, JPEGExtended12Bit)


@dataclass(frozen=True, eq=False, slots=True)
class Pixels:
    """Where a file's stored values are, and how they are laid out."""

    file: File
    frames: int
    rows: int
    columns: int
    dtype: np.dtype[np.integer]
    spare_bits: int
    """The unused high bits of each value."""
    lossy: bool
    syntax: str
    offset: int
    """Of the pixel data in the file, in bytes."""
    is_one_bit: bool = False
    """Whether a byte holds eight pixels, as in a binary segmentation."""

    @property
    def is_compressed(self) -> bool:
        """Whether the values need a decoder."""
        return self.syntax not in UncompressedTransferSyntaxes

    @property
    def shape(self) -> tuple[int, int, int]:
        """`(frames, rows, columns)`."""
        return self.frames, self.rows, self.columns

    @property
    def nbytes(self) -> int:
        """Of the values, once they are decoded."""
        return math.prod(self.shape) * self.dtype.itemsize


def pixel_layout(file: File, image: ImageFile) -> Pixels:
    """The layout that a header gives, checked against the file's size and the limits."""
    number = image.header.number
    shape = [int(number("NumberOfFrames", 1)), int(number("Rows")), int(number("Columns"))]
    bits = int(number("BitsAllocated"))
    spare_bits = bits - int(number("BitsStored", bits))
    if bits not in (1, 8, 16, 32) or min(shape) < 1 or not 0 <= spare_bits < bits:
        raise file.damaged(KIND)
    if image.syntax not in AllTransferSyntaxes:
        raise file.error("has an unknown transfer syntax. Export it uncompressed.")
    order = ">" if image.syntax == ExplicitVRBigEndian else "<"
    dtype = np.dtype(f"{order}{'i' if number('PixelRepresentation') else 'u'}{math.ceil(bits / 8)}")
    lossy = image.header.text("LossyImageCompression") == "01" or image.syntax in _ALWAYS_LOSSY
    pixels = Pixels(
        file, shape[0], shape[1], shape[2], dtype, spare_bits, lossy, image.syntax, image.pixels_at, bits == 1
    )
    check_size(file.part, "arrays would decode", max(pixels.nbytes, file.size))
    stored_bytes = math.ceil(math.prod(shape) * bits / 8)
    if not pixels.is_compressed and not (
        0 <= image.pixels_length - stored_bytes < 2 and image.pixels_at + stored_bytes <= file.size
    ):
        raise file.damaged(KIND)
    return pixels


def stored_values(batch: Sequence[Pixels]) -> Iterator[NDArray[np.integer]]:
    """For each file in turn, `(frames, rows, columns)`."""
    compressed = _decompressed([pixels for pixels in batch if pixels.is_compressed])
    for pixels in batch:
        if pixels.is_compressed:
            values = next(compressed)
        elif pixels.is_one_bit:
            values = np.unpackbits(
                np.frombuffer(_pixel_data(pixels), np.uint8), count=pixels.nbytes, bitorder="little"
            )
        else:
            values = np.frombuffer(_pixel_data(pixels), pixels.dtype, math.prod(pixels.shape))
        if pixels.spare_bits:  # They may hold an overlay, or lack the sign.
            values = values << pixels.spare_bits
            values >>= pixels.spare_bits
        yield values.reshape(pixels.shape)


def _pixel_data(pixels: Pixels) -> memoryview:
    with pixels.file.parsing(KIND):
        if len(content := pixels.file.read()) != pixels.file.size:  # It was cut after its header was read.
            raise pixels.file.damaged(KIND)
        return content[pixels.offset :]


def _decompressed(batch: Sequence[Pixels]) -> Iterator[NDArray[np.integer]]:
    contents = list(map(_pixel_data, batch))
    layouts = [(pixels.shape, pixels.dtype.str, pixels.syntax) for pixels in batch]
    try:
        answer = run_isolated("dicom:decode", layouts, contents, sum(pixels.nbytes for pixels in batch))
    except ValueError:
        raise InputError(
            f"{batch[0].file.part}: compressed DICOM pixels are damaged, or of a kind that cannot be "
            "decoded. Export the series again, uncompressed."
        ) from None
    for pixels, values in zip(batch, answer, strict=True):
        yield values.view(pixels.dtype)
