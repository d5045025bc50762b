"""Sums of complex products, in as many partial sums as suit the processor.

A loop that keeps two such sums has eight registers of them on AVX2 and on AVX-512 alike. That is enough for
no multiply-add to wait for the one before it, and leaves room for the factors.
"""

from scanside.runtime.kernels import inline
from scanside.runtime.simd.lanes import Lanes, broadcast, has_wide_registers

Products = tuple[Lanes, Lanes, Lanes, Lanes]
"""The real and imaginary part of one partial sum, and of another."""


@inline
def no_products() -> Products:
    """Returns a sum of 0."""
    return broadcast(0), broadcast(0), broadcast(0), broadcast(0)


@inline
def add_product(sums: Products, a: Lanes, b: Lanes, c: Lanes, d: Lanes, conjugate: bool) -> Products:
    """Adds `(a + ib)(c + id)`, with the first factor conjugated if asked. That may be of plain numbers."""
    real, imag = sums[0] + a * c, sums[1] + a * d
    other_real, other_imag = sums[2:] if has_wide_registers() else (real, imag)
    if conjugate:
        other_real, other_imag = other_real + b * d, other_imag - b * c
    else:
        other_real, other_imag = other_real - b * d, other_imag + b * c
    if has_wide_registers():
        return real, imag, other_real, other_imag
    return other_real, other_imag, sums[2], sums[3]


@inline
def product_sum(sums: Products) -> tuple[Lanes, Lanes]:
    """Returns the sum's real and imaginary part."""
    return (sums[0] + sums[2], sums[1] + sums[3]) if has_wide_registers() else sums[:2]
