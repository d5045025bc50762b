"""Whether a GPU can be used, found without loading anything but its driver."""

import ctypes
import sys
from functools import cache
from importlib.util import find_spec

import numpy as np

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# numba-cuda 0.30 names `np.row_stack`, which this version removed.
_FIRST_UNUSABLE_NUMPY = "2.5.0.dev0"


@cache
def installation_problem() -> str | None:
    """Why no GPU can be used, as the end of a sentence with its remedy; else None. It does not start CUDA."""
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return "no NVIDIA driver is installed."
    if find_spec("numba_cuda") is None:
        return "numba-cuda is not installed. Install the `gpu` extra."
    if np.lib.NumpyVersion(np.__version__) >= _FIRST_UNUSABLE_NUMPY:
        return f'numba-cuda cannot use NumPy {np.__version__}. Run `pip install "numpy<2.5"`.'
    return None


@cache
def gpu_problem(index: int) -> str | None:
    """The same for GPU `index`, which starts CUDA to find it."""
    if problem := installation_problem():
        return problem
    driver, count = ctypes.CDLL(_DRIVER), ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return f"the NVIDIA driver finds no usable GPU (CUDA error {code}). See what nvidia-smi says."
    if index >= count.value:
        return f"there is no GPU {index}. The driver finds {count.value}, numbered from 0."
    return None
