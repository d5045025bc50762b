"""Compressed DICOM pixels: pydicom finds each frame's bytes, and imagecodecs decodes them."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from imagecodecs import dicomrle_decode, jpeg2k_decode, jpeg_decode, jpegls_decode
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import generate_frames

_CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, jpegls_decode),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, jpeg2k_decode),
}


def decode(
    layouts: Sequence[tuple[list[int], str, str]], contents: Sequence[bytes]
) -> Iterator[NDArray[np.integer]]:
    """Each file's `(frames, rows, columns)`, from that shape, its dtype and syntax, and its pixel data."""
    for (shape, dtype, syntax), content in zip(layouts, contents, strict=True):
        values = np.empty(shape, dtype)
        frames = generate_frames(io.BytesIO(content), number_of_frames=shape[0])
        for plane, frame in zip(values, frames, strict=True):
            if syntax == uid.RLELossless:
                plane[...] = np.frombuffer(dicomrle_decode(frame, dtype), dtype).reshape(plane.shape)
            elif (decoded := _CODECS[uid.UID(syntax)](frame)).shape == plane.shape:
                plane[...] = decoded
            else:
                raise ValueError("A frame is not of the size that its header gives.")
        yield values
