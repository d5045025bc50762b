"""A bounded pool of pinned host memory. A GPU copies it several times as fast, but pinning is slow."""

import mmap
import threading
import weakref
from collections import deque
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from scanside.errors import DeviceError

if TYPE_CHECKING:
    from scanside.runtime.gpu.driver import Context

# A block serves a request of at least this share of its size.
_LEAST_FILLED = 0.5


class PinnedPool:
    """Lends arrays to any thread. Each comes back by itself, when its last view is gone.

    The memory is NumPy's own, pinned in place, so it stays valid whatever becomes of the GPU.
    """

    def __init__(self, context: "Context", limit_bytes: int) -> None:
        self._context, self._limit_bytes, self._pinned_bytes = context, limit_bytes, 0
        self._ends: dict[int, int] = {}
        """Of each pinned block, by its address."""
        self._idle: list[NDArray[np.uint8]] = []
        # A finaliser may run on any thread at any moment, so it takes no lock.
        self._returned: deque[NDArray[np.uint8]] = deque()
        self._lock = threading.Lock()

    def empty(self, size_bytes: int) -> NDArray[np.uint8] | None:
        """Uninitialised bytes, or None if there is no room for them beside those that are lent."""
        whole_pages = size_bytes + -size_bytes % mmap.PAGESIZE
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.popleft())
            if (block := self._reused(whole_pages)) is None and (block := self._new(whole_pages)) is None:
                return None
        # NumPy's views would skip an array that is itself a view, and not keep it alive.
        lent = np.frombuffer(block.data, np.uint8, size_bytes)
        weakref.finalize(lent, self._returned.append, block)
        return lent

    def holds(self, array: NDArray[np.generic]) -> bool:
        """Whether the array is a view of memory that this pool has lent."""
        address = array.__array_interface__["data"][0]
        with self._lock:
            return any(start <= address < end for start, end in self._ends.items())

    def _reused(self, size_bytes: int) -> NDArray[np.uint8] | None:
        for at, block in enumerate(self._idle):
            if _LEAST_FILLED * block.size <= size_bytes <= block.size:
                return self._idle.pop(at)
        return None

    def _new(self, size_bytes: int) -> NDArray[np.uint8] | None:
        if self._pinned_bytes - sum(block.size for block in self._idle) + size_bytes > self._limit_bytes:
            return None
        while self._pinned_bytes + size_bytes > self._limit_bytes:
            self._context.unpin(oldest := self._idle.pop(0))
            self._pinned_bytes -= oldest.size
            del self._ends[oldest.ctypes.data]
        memory = np.empty(size_bytes + mmap.PAGESIZE, np.uint8)
        block = memory[-memory.ctypes.data % mmap.PAGESIZE :][:size_bytes]
        try:
            self._context.pin(block)
        except DeviceError:  # The system limits how much may be pinned. That does the GPU no harm.
            return None
        self._pinned_bytes += size_bytes
        self._ends[block.ctypes.data] = block.ctypes.data + size_bytes
        return block
