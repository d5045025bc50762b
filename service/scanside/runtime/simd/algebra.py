"""Symmetric systems of a few unknowns, written out in full when they are traced."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from scanside.runtime.simd.language import Number, at_least

Vector: TypeAlias = tuple[Number, ...]
Triangle: TypeAlias = tuple[Vector, ...]
"""The lower half of a symmetric matrix, by rows."""

TINY = 1e-20


def triangle(size: int, entry: Callable[[int, int], Number]) -> Triangle:
    """The lower half of the matrix whose entries are `entry(row, column)`."""
    return tuple(tuple(entry(row, column) for column in range(row + 1)) for row in range(size))


def added_to_diagonal(matrix: Triangle, diagonal: Sequence[Number]) -> Triangle:
    """The matrix plus a diagonal one."""
    return tuple((*row[:-1], row[-1] + entry) for row, entry in zip(matrix, diagonal, strict=True))


def full_row(matrix: Triangle, row: int) -> Vector:
    """One whole row of the symmetric matrix."""
    return (*matrix[row], *(below[row] for below in matrix[row + 1 :]))


def solve(matrix: Triangle, right: Vector) -> Vector:
    """x with `matrix @ x = right`, by Gaussian elimination. It is huge if the matrix is singular."""
    if not right:
        return ()
    *coupling, pivot = matrix[-1]
    inverse = 1 / at_least(pivot, TINY)
    shares = [entry * inverse for entry in coupling]
    rest = solve(
        triangle(len(shares), lambda row, column: matrix[row][column] - shares[row] * coupling[column]),
        tuple(entry - share * right[-1] for entry, share in zip(right, shares, strict=False)),
    )
    last = right[-1] * inverse
    for share, unknown in zip(shares, rest, strict=True):
        last = last - share * unknown
    return (*rest, last)


def inverse_diagonal(matrix: Triangle) -> Vector:
    """The diagonal of the inverse: the variances, where the matrix is JᵀJ / σ²."""
    places = range(len(matrix))
    return tuple(solve(matrix, tuple(float(each == at) for each in places))[at] for at in places)
