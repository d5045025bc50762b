"""Hermitian quadratic forms `wᴴQw` (power, a channel's power, SAR), packed so that many are quick to apply.

`forms[i, j, k]` holds `Re Qₖ[i, j]` on and below the diagonal, and `Im Qₖ[i, j]` above it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.shim.lanes import keep_loops_plain


def pack(matrices: NDArray[np.complex128], forms: NDArray[np.float64]) -> None:
    """Writes the Hermitian parts of `(n, channels, channels)` matrices into `forms`."""
    for i in range(len(forms)):
        forms[i, : i + 1] = (matrices[:, i, : i + 1].real + matrices[:, : i + 1, i].real).T / 2
        forms[i, i + 1 :] = (matrices[:, i, i + 1 :].imag - matrices[:, i + 1 :, i].imag).T / 2


def form_values(forms: NDArray[np.float64], weights: NDArray[np.complex128]) -> NDArray[np.float64]:
    """`(n, forms)` values for `(n, channels)` weights."""
    values = np.empty((len(weights), forms.shape[2]))
    _apply_to_each(forms, np.array(weights, np.complex128, order="C").view(np.float64), values)
    return values


@kernel
def _apply_to_each(forms: Any, weights: Any, values: Any) -> None:
    for index in range(len(weights)):
        apply_forms(forms, weights[index], values[index])


@inline
def apply_forms(forms: Any, x: Any, values: Any) -> None:
    count = forms.shape[2]
    for form in range(count):
        values[form] = 0.0
    for i in range(len(forms)):
        for j in range(i + 1):
            real = x[2 * i] * x[2 * j] + x[2 * i + 1] * x[2 * j + 1]
            imag = 2 * (x[2 * i] * x[2 * j + 1] - x[2 * i + 1] * x[2 * j])
            if j < i:
                real *= 2
            for form in range(count):
                values[form] += real * forms[i, j, form] + imag * forms[j, i, form]


@inline
def differentiate_form(
    forms: Any, form: int, x: Any, scale: float, gradient: Any, multiplier: float, hessian: Any
) -> None:
    """Adds the gradient of `scale` times one form, and its Hessian's lower triangle times `multiplier`."""
    keep_loops_plain()
    for i in range(len(forms)):
        for j in range(len(forms)):
            real = 2 * scale * forms[max(i, j), min(i, j), form]
            imag = 2 * scale * forms[min(i, j), max(i, j), form] * ((i < j) - (i > j))
            gradient[2 * i] += real * x[2 * j] - imag * x[2 * j + 1]
            gradient[2 * i + 1] += real * x[2 * j + 1] + imag * x[2 * j]
            if j <= i and multiplier > 0:
                hessian[2 * i, 2 * j] += multiplier * real
                hessian[2 * i, 2 * j + 1] -= multiplier * imag
                hessian[2 * i + 1, 2 * j] += multiplier * imag
                hessian[2 * i + 1, 2 * j + 1] += multiplier * real
