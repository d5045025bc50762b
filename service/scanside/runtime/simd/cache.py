"""The disk cache of compiled kernels. If it is damaged, full or read-only, kernels are compiled again."""

import hashlib
import logging
import pickle
from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from types import FunctionType

from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

log = logging.getLogger(__name__)


def use_disk_cache(dispatcher: Dispatcher) -> None:
    """Makes a numba dispatcher keep its machine code on disk, under its function's qualified name."""
    try:
        dispatcher._cache = _Cache(dispatcher.py_func)
    except (RuntimeError, OSError):  # numba found no folder that it can write.
        _warn_once()


@cache
def _warn_once() -> None:
    log.warning(
        "Compiled kernels cannot be saved, so each start compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that can be written and has room."
    )


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        name, stamp = f"{self._impl.filename_base}.checked", self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, name, stamp)

    def load_overload(self, signature: Hashable, context: BaseContext) -> CompileResult | None:
        """Unlike numba's, does not first set up the compiler, which takes a fifth of a command's time."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Hashable, compiled: CompileResult) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            _warn_once()

    def _index_key(self, signature: Hashable, codegen: Codegen) -> Hashable:
        """The name covers code and closure. numba's key changes with the process if that holds a kernel."""
        return signature, codegen.magic_tuple()


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each entry carries a checksum and its own key.

    Damaged machine code would still unpickle. And numba writes the index first, so after a failed write the
    index may point at the code for another signature.
    """

    def save(self, key: Hashable, data: object) -> None:
        entry = self._dump((self._version, self._source_stamp, key, data))
        super().save(key, (hashlib.sha256(entry).digest(), entry))

    def load(self, key: Hashable) -> object:
        with suppress(Exception):  # A damaged pickle can raise anything.
            checksum, entry = super().load(key)
            if hashlib.sha256(entry).digest() == checksum:
                *made_for, data = pickle.loads(entry)
                return data if made_for == [self._version, self._source_stamp, key] else None
        return None

    def _load_index(self) -> dict[Hashable, str]:
        with suppress(Exception):
            return {key: name for key, name in super()._load_index().items() if name.isprintable()}
        return {}
