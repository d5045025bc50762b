"""The page's samples: simulated scans, each a zip of the files that a user could bring."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside import samples
from scanside.formats.files.outgoing import Encoded
from scanside.formats.files.zips import zipped
from scanside.volume import Affine, Grid

_AXIAL = np.diag([2.3, 2.3, 8.0, 1.0])
_CORONAL = np.array([[0.7, 0, 0, 0], [0, 0, -3.0, 0], [0, 0.7, 0, 0], [0, 0, 0, 1]])


@cache
def _head() -> bytes:
    head = samples.head((96, 96, 12))
    return _zip(_images(_AXIAL, b1=head.b1, mask=head.mask.view(np.uint8)))


@cache
def _knee() -> bytes:
    knee = samples.knee((192, 192, 12))
    times = Encoded("text/plain", "tsl_ms.txt", [" ".join(map(str, knee.tsl_ms)).encode()])
    images = knee.images.round().astype(np.int16)
    return _zip([*_images(_CORONAL, images=images, labels=knee.labels), times])


def _images(affine: Affine, **parts: NDArray[Any]) -> list[Encoded]:
    from scanside.formats.arrays import nifti

    return [
        nifti.write(array, Grid(array.shape[:3], affine), f"{part}.nii", "Simulated")
        for part, array in parts.items()
    ]


def _zip(files: list[Encoded]) -> bytes:
    return b"".join(zipped(files, "").chunks)


SAMPLES = {"shim": _head, "t1rho": _knee}
