"""Hermitian quadratic forms `wᴴQw` (power, a channel's power, SAR), packed so that many are quick to apply.

`forms[i, j, k]` holds `Re Qₖ[i, j]` on and below the diagonal, and `Im Qₖ[i, j]` above it.
"""

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.lanes import keep_loops_plain

Reals = NDArray[np.float64]


def pack(matrices: NDArray[np.complex128], forms: NDArray[np.float64]) -> None:
    """Writes the Hermitian parts of `(n, channels, channels)` matrices into `forms`."""
    for i in range(len(forms)):
        forms[i, : i + 1] = (matrices[:, i, : i + 1].real + matrices[:, : i + 1, i].real).T / 2
        forms[i, i + 1 :] = (matrices[:, i, i + 1 :].imag - matrices[:, i + 1 :, i].imag).T / 2


def form_values(forms: NDArray[np.float64], weights: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Returns the `(n, forms)` values for `(n, channels)` weights."""
    values = np.empty((len(weights), forms.shape[2]))
    _apply_to_each(forms, np.array(weights, np.complex128, order="C").view(np.float64), values)
    return values


@kernel
def _apply_to_each(forms: Reals, weights: Reals, values: Reals) -> None:
    for index in range(len(weights)):
        apply_forms(forms, weights[index], values[index])


@inline
def apply_forms(forms: Reals, x: Reals, values: Reals) -> None:
    """Writes each form's value at `x`: weights as real and imaginary parts in turn."""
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
    forms: Reals, form: np.uintp, x: Reals, scale: float, gradient: Reals, multiplier: float, hessian: Reals
) -> None:
    """Writes the gradient of `scale` times a form. Adds its Hessian's lower triangle times `multiplier`."""
    keep_loops_plain()
    for i in range(len(forms)):
        a, b, diagonal = x[2 * i], x[2 * i + 1], 2 * scale * forms[i, i, form]
        by_real, by_imag = diagonal * a, diagonal * b
        for j in range(i):
            real, imag = 2 * scale * forms[i, j, form], -2 * scale * forms[j, i, form]
            by_real += real * x[2 * j] - imag * x[2 * j + 1]
            by_imag += real * x[2 * j + 1] + imag * x[2 * j]
            gradient[2 * j] += real * a + imag * b
            gradient[2 * j + 1] += real * b - imag * a
            if multiplier > 0:
                hessian[2 * i, 2 * j] += multiplier * real
                hessian[2 * i, 2 * j + 1] -= multiplier * imag
                hessian[2 * i + 1, 2 * j] += multiplier * imag
                hessian[2 * i + 1, 2 * j + 1] += multiplier * real
        gradient[2 * i], gradient[2 * i + 1] = by_real, by_imag
        hessian[2 * i, 2 * i] += multiplier * diagonal
        hessian[2 * i + 1, 2 * i + 1] += multiplier * diagonal
