"""Arranged frames as one array of rescaled values."""

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.formats.dicom.frames import Frame
from scanside.formats.dicom.pixels import Pixels, stored_values
from scanside.formats.dicom.slices import Slices, arrange
from scanside.formats.isolated.child import FORKS
from scanside.formats.limits import Reading
from scanside.formats.parts.image_types import PHASE
from scanside.formats.parts.lazy_images import LazyImages
from scanside.runtime.run import Run

_FILES_PER_TILE = 8
_BYTES_PER_PROCESS = 2**23


def stack_of(slices: Slices, reading: Reading, rescale: bool = True) -> LazyImages:
    """The frames as `(x, y, z, images)`, where `x` is the DICOM column and `y` the row."""
    places: dict[Pixels, list[tuple[Frame, int, int]]] = defaultdict(list)
    for z, frames in enumerate(slices.frames):
        for image, frame in enumerate(frames):
            places[frame.pixels].append((frame, z, image))
    files = list(places)
    reading.paths.update(path for pixels in files for path in pixels.file.paths)
    if any(pixels.lossy for pixels in files):
        reading.warn(
            "Some DICOM images were compressed with loss, so their values are not those that were measured. "
            "Export the originals."
        )
    scaled = rescale and any(_rescale(frame) != (1, 0) for frames in slices.frames for frame in frames)
    dtype = (
        np.dtype(np.float32)
        if scaled
        else np.result_type(*{pixels.dtype for pixels in files}).newbyteorder("=")
    )
    shape = (*slices.grid.shape, slices.depth)
    size = math.prod(shape) * dtype.itemsize
    compressed = sum(pixels.nbytes for pixels in files if pixels.is_compressed)
    in_flight = 3 * compressed + 2 * max(pixels.file.size for pixels in files) * min(
        len(files), _FILES_PER_TILE
    )
    reading.count_array(files[0].file.part, size, size + in_flight)

    def load(run: Run) -> NDArray[Any]:
        stack = np.empty(shape[::-1], dtype)

        def fill(batch: Sequence[Pixels]) -> None:
            run.check()
            for pixels, values in zip(batch, stored_values(batch), strict=True):
                for frame, z, image in places[pixels]:
                    plane = stack[image, z]
                    plane[...] = values[frame.index]
                    if scaled:
                        slope, intercept = _rescale(frame)
                        with np.errstate(all="ignore"):
                            plane *= slope
                            plane += intercept

        if compressed:
            # The threads only wait for child processes, so they must not hold the workers that shims need.
            processes = math.ceil(compressed / _BYTES_PER_PROCESS)
            if processes > run.pool.threads:  # Whole rounds; and only one where a process is dear to start.
                processes = run.pool.threads * (math.ceil(processes / run.pool.threads) if FORKS else 1)
            count = math.ceil(len(files) / processes)
            with ThreadPoolExecutor(run.pool.threads) as threads:
                list(threads.map(fill, _batches(files, count)))
        else:
            run.map(fill, _batches(files, _FILES_PER_TILE))
        return stack.T

    return LazyImages(slices.frames[0][0].kind, slices.grid, slices.depth, dtype, load)


def _batches(files: list[Pixels], count: int) -> list[list[Pixels]]:
    return [files[start : start + count] for start in range(0, len(files), count)]


def _rescale(frame: Frame) -> tuple[float, float]:
    if frame.philips_scale and frame.component != PHASE:
        # Philips' standard rescale is for display; only these values compare across images.
        return 1 / frame.philips_scale, frame.intercept / (frame.slope * frame.philips_scale)
    return frame.slope, frame.intercept


def volumes_of(frames: Sequence[Frame], reading: Reading) -> LazyImages:
    """The frames of a part other than the main one, with each slice's images in the order of acquisition."""
    return stack_of(arrange(frames, lambda frame: frame.order, lambda frame: ""), reading)
