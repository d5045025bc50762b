"""The disk cache of compiled kernels."""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def use_disk_cache(dispatcher: Any) -> None:
    """Makes a numba dispatcher keep its machine code on disk, under its function's qualified name."""
    dispatcher._cache = _QuickCache(dispatcher.py_func)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads a kernel without first setting up numba's compiler, which takes a fifth of a command's time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """The name covers code and closure. numba's key changes with the process if that holds a kernel."""
        return signature, codegen.magic_tuple()
