"""Smooth deformation: a sum of cosines, fitted by Gauss-Newton steps under a prior that favours smoothness.

The basis is that of Ashburner and Friston, "Nonlinear spatial normalization using basis functions" (1999).
The coefficients `c` minimise

    -N/2 Σ over patches of information(u) + ½ Σ c² / variance(ω),    variance(ω) ∝ (1 + ω² L²)^-(d/2 + 3/2),

which is a Matérn prior of length `L` in `d` dimensions. Only edges enter: the decay has no say, so the field
cannot bend anatomy to fit it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from scanside.t1rho.motion.grid import Floats, Grid
from scanside.t1rho.motion.pyramid import Stage
from scanside.t1rho.motion.similarity import Match
from scanside.t1rho.motion.transform import Transform, along_axes, cosines

_FINEST_VOXELS = 6
"""Half the shortest wavelength, in the finest voxels."""
_MOST_COSINES = 28
_LENGTH_OF_VIEW = 0.45
"""The prior's `L`, over the widest extent of the images."""
_TYPICAL_OF_VIEW = 0.015
"""The prior's RMS displacement, over the same."""
_SAMPLES_PER_PATCH = 6.0
"""`N`: a patch's independent samples, counted low since differences of contrast add to the noise."""
_MOST_STEPS = 6
_SETTLED_CELLS = 0.04
_SOLVER_STEPS = 20
_LEAST_VOLUME = 0.3
"""The least Jacobian determinant of the deformation, which keeps it from folding."""


def deform(stages: Sequence[Stage], start: Transform) -> Transform:
    """Adds to `start` the deformation that best matches the image to the reference, stage by stage."""
    variance = _prior_variance(start.grid)
    coefficients = np.zeros_like(variance)
    for stage in stages:
        for _ in range(_MOST_STEPS):
            match = stage.match(replace(start, deformation=coefficients))
            step, cells = _gauss_newton_step(match, coefficients, variance)
            while cells > _SETTLED_CELLS and not _keeps_volume(start.grid, coefficients + step):
                step, cells = step / np.float32(2), cells / 2
            if not cells > _SETTLED_CELLS:
                break
            coefficients += step
    return replace(start, deformation=coefficients)


def _prior_variance(grid: Grid) -> Floats:
    """Of each coefficient, `(3, i, j, k)`, in voxels squared."""
    extent_mm = grid.shape * grid.voxel_mm
    view_mm = extent_mm[grid.long_axes].max()
    finest_mm = max(_FINEST_VOXELS * grid.voxel_mm.min(), view_mm / _MOST_COSINES)
    counts = np.minimum(np.ceil(extent_mm / finest_mm), grid.shape).astype(int)
    orders = np.ix_(*map(np.arange, counts))
    frequencies = sum((np.pi * order / mm) ** 2 for order, mm in zip(orders, extent_mm, strict=True))
    spectrum = (1 + frequencies * (_LENGTH_OF_VIEW * view_mm) ** 2) ** -(grid.dimensions / 2 + 1.5)
    doubling = 2.0 ** sum(order > 0 for order in orders)  # A cosine's mean square is a half.
    voxels = _TYPICAL_OF_VIEW * view_mm / grid.voxel_mm * grid.long_axes
    return np.asarray(np.multiply.outer(voxels**2, doubling * spectrum / spectrum.sum()), np.float32)


def _gauss_newton_step(match: Match, coefficients: Floats, variance: Floats) -> tuple[Floats, float]:
    """The change of the coefficients, by conjugate gradients, and how many cells it moves the edges, RMS."""
    patches, long_axes = match.patches, match.patches.grid.long_axes
    basis = cosines(patches.grid, patches.lattice, variance.shape[1:])
    adjoint = [matrix.T for matrix in basis]
    strides = patches.strides[long_axes, None]
    weight = _SAMPLES_PER_PATCH / patches.overlap
    # r² / (1 - r²) times the structure tensor: unlike the measured Hessian, it is never negative.
    curvature = np.expm1(match.information[0]) * np.nan_to_num(match.structure[long_axes][:, long_axes])
    hessian = patches.scatter(weight * curvature / strides / strides[:, None])
    gradient = patches.scatter(weight * match.gradient[0, long_axes] / strides)
    precision = 1 / variance[long_axes]

    def product(flat: Floats) -> Floats:
        change = flat.reshape(precision.shape)
        forces = np.einsum("ij...,j...->i...", hessian, along_axes(basis, change))
        return np.asarray(along_axes(adjoint, forces) + precision * change, np.float32).ravel()

    diagonal = along_axes([matrix**2 for matrix in adjoint], np.einsum("ii...->i...", hessian)) + precision
    system, jacobi = (
        scipy.sparse.linalg.LinearOperator((precision.size,) * 2, matvec, dtype=np.float32)
        for matvec in (product, lambda flat: flat / diagonal.ravel())
    )
    downhill = -(along_axes(adjoint, gradient) + precision * coefficients[long_axes])
    step = np.zeros_like(coefficients)
    step[long_axes] = scipy.sparse.linalg.cg(
        system, downhill.ravel(), rtol=0.01, maxiter=_SOLVER_STEPS, M=jacobi
    )[0].reshape(precision.shape)
    shifts = patches.gather(along_axes(basis, step[long_axes])) / strides
    return step, float(np.sqrt((shifts**2).sum(0).mean()))


def _keeps_volume(grid: Grid, coefficients: Floats) -> bool:
    """Whether no tissue is squeezed nearly flat, tested at four nodes to the shortest wavelength."""
    counts = coefficients.shape[1:]
    lattice = tuple(np.linspace(0, n - 1, 2 * k + 1) for n, k in zip(grid.shape, counts, strict=True))
    field = along_axes(cosines(grid, lattice, counts), coefficients)
    x, y, z = (np.gradient(field, float(nodes[1] or 1), axis=1 + axis) for axis, nodes in enumerate(lattice))
    x[0], y[1], z[2] = x[0] + 1, y[1] + 1, z[2] + 1
    determinant = sum(x[i] * (y[i - 2] * z[i - 1] - y[i - 1] * z[i - 2]) for i in range(3))
    return bool(np.min(determinant) > _LEAST_VOLUME)
