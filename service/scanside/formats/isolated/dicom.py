"""Compressed DICOM pixels."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels.utils import iter_pixels


def decode(layouts: Sequence[tuple[list[int], str]], contents: Sequence[bytes]) -> Iterator[NDArray[Any]]:
    """Each file's frames, which must be as its header says."""
    for (shape, dtype), content in zip(layouts, contents, strict=True):
        yield np.array(list(iter_pixels(io.BytesIO(content), raw=True)), dtype).reshape(shape)
