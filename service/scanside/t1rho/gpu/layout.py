"""Where a chunk's arrays lie in one flat block of float32, so that a single copy moves many."""

import math
from dataclasses import dataclass
from typing import Any

from scanside.t1rho.kernels.cpu import Floats, padded


@dataclass(frozen=True)
class Place:
    span: slice
    shape: tuple[int, ...]

    def within(self, block: Any) -> Any:
        """A view of the host's block or the GPU's."""
        return block[self.span].reshape(self.shape)


class Layout:
    """Hands out the block from its start, in whole cache lines."""

    def __init__(self, host: Floats) -> None:
        self._host, self.used = host, 0

    def empty(self, *shape: int) -> Place:
        place = Place(slice(self.used, self.used + math.prod(shape)), shape)
        if place.span.stop > len(self._host):
            raise ValueError("A chunk is larger than its block, and a kernel checks no index.")
        self.used = padded(place.span.stop)
        return place

    def holding(self, array: Floats) -> Place:
        place = self.empty(*array.shape)
        place.within(self._host)[:] = array
        return place
