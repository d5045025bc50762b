"""How numba kernels are compiled and cached."""

import hashlib
import math
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from scanside.runtime.simd.cache import use_disk_cache
from scanside.runtime.simd.pointers import fetch_add, peek

if TYPE_CHECKING:
    from scanside.runtime.run import Turn

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would drop NaN checks, and make a voxel's bits depend on the length of its loop.
_ARITHMETIC = {"fastmath": {"contract"}, "error_model": "numpy"}
_CACHE_LINE = 64


def empty_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array that starts on a cache line, so that no vector in it straddles two."""
    size = math.prod(shape)
    memory = np.empty(size + _CACHE_LINE, dtype)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(shape)


def inline(function: Function) -> Function:
    """A step that kernels inline, and that stays a plain Python function outside them.

    It borrows its arrays and cannot allocate: counting references would take a tenth of a solver's time.
    """
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **_ARITHMETIC)(function))


def allocator(function: Function) -> Function:
    """A step that makes a kernel's arrays."""
    return cast(Function, register_jitable(function))


@inline
def next_tile(turn: "Turn") -> int:
    """In a kernel that `Run.share` runs: the number of the next tile, or −1 if it is time to return."""
    if turn.left[0] == 0 or peek(turn.alerts) != turn.alerts_seen:
        return -1
    turn.left[0] -= 1
    tile: int = fetch_add(turn.taken, 1)
    return tile if tile < turn.tiles else -1


def kernel(function: Function, *, may_fuse: bool = True) -> Function:
    """A serial kernel that releases the GIL, compiled on its first call and cached on disk.

    It may close over `inline` steps and constants, so that a factory gives one kernel per variant.
    Without `may_fuse`, each product is rounded as written.
    """
    # numba names the cache file after the function, and would miss an edit in a step that it inlines.
    digest = hashlib.sha256(b"".join(_ingredients(function, set())))
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:12]}"
    dispatcher = numba.njit(nogil=True, **_ARITHMETIC | ({} if may_fuse else {"fastmath": False}))(function)
    use_disk_cache(dispatcher)
    return cast(Function, dispatcher)


def _ingredients(value: Any, seen: set[FunctionType]) -> Iterator[bytes]:
    """The source files and constants that a kernel is compiled from."""
    value = getattr(value, "py_func", getattr(value, "__wrapped__", value))
    if isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, seen)
    elif isinstance(value, FunctionType):
        yield value.__name__.encode()
        if value not in seen:
            seen.add(value)
            yield _file_digest(value.__code__.co_filename)
            named = [value.__globals__.get(name) for name in value.__code__.co_names]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _ingredients((*named, *enclosed), seen)
    elif isinstance(value, ModuleType) and value.__name__.startswith("scanside"):
        yield _file_digest(value.__file__)
    elif isinstance(value, int | float | complex | str | np.generic | np.ndarray):
        yield np.asarray(value).tobytes()


@cache
def _file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
