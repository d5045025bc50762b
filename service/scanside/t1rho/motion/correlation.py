"""The sums over each patch's voxels from which `similarity` takes its measure, sixteen patches at a time."""

import numpy as np

from scanside.runtime.kernels import inline, kernel
from scanside.runtime.simd.lanes import (
    LANES,
    LaneArray,
    as_lanes,
    broadcast,
    keep_loops_plain,
    new_lanes,
    sqrt,
)
from scanside.t1rho.motion.grid import Floats

# The rows of `correlate`. `Match` says what each means.
VARIANCE, SMOOTHNESS, WEIGHT, AGREEMENT = range(4)
GRADIENT, HESSIAN, _ROWS = 4, 7, 16
MISFIT_FLOOR = 0.001
"""Added to `1 - r²`, so that a few near-perfect patches do not outweigh the rest."""
_LEAST_CURVATURE = 0.2
"""Of the curvature that a perfect match would have. Far from the match the measured one is no guide."""


def correlate(reference: Floats, images: Floats, *, chained: bool) -> Floats:
    """Compares the samples of `images` with the reference's, both as `Patches.cut` lays them out.

    Returns `(entries, rows, patches)`, padded to whole blocks of patches. The first entry is the reference
    alone: its `GRADIENT` rows hold each axis's energy of the gradient, and its `HESSIAN` rows the structure
    tensor of the normalised patch. An entry for each image follows. If `chained`, each image but the first
    then has another, against the image before it.
    """
    entries = 2 * len(images) if chained else 1 + len(images)
    out = np.zeros((entries, _ROWS, len(reference), LANES), np.float32)
    _correlate(reference, images, out)
    return out.reshape(entries, _ROWS, -1)


@kernel
def _correlate(reference: Floats, images: Floats, out: Floats) -> None:
    keep_loops_plain()
    fixed, moving, rows = as_lanes(reference), as_lanes(images), as_lanes(out)
    count, _, sx, sy, sz = moving.shape
    cells, long_axes = max(sx - 1, 1) * max(sy - 1, 1) * max(sz - 1, 1), (sx > 1) + (sy > 1) + (sz > 1)
    is_chained = len(rows) > 1 + count
    # Three slots: the reference's, and two that the images take in turn.
    fields = as_lanes(np.empty((3, 4, cells, LANES), np.float32))
    structures = as_lanes(np.empty((3, 4, 4, LANES), np.float32))
    energies, products = new_lanes(3, 4), new_lanes(4, 4)
    for block in range(len(fixed)):
        for image in range(1 + count):
            slot = 2 - image % 2 if image else 0
            energy = energies[slot]
            _fill_fields(moving[image - 1, block] if image else fixed[block], fields[slot], energy)
            steepness = (energy[1] + energy[2] + energy[3]) / energy[0]
            for other in range(3):
                if other == slot:
                    is_wanted = not image or (is_chained and image < count)
                else:
                    is_wanted = image > 0 if other == 0 else is_chained and image > 1
                if not is_wanted:
                    continue
                scale, structure = 1 / (sqrt(energies[other, 0]) * sqrt(energy[0])), structures[other]
                into = structure if other == slot else products
                _fill_products(fields[other], fields[slot], scale, into)
                # What a change of contrast explains as well as a shift does says nothing of the shift.
                for i in range(1, 4):
                    for j in range(4):
                        into[i, j] -= structure[0, i] * into[0, j]
                if other == slot and image:
                    continue
                row = rows[image + (count - 1) * (other > 0), :, block]
                # In white noise, each gradient has four times the value's energy.
                row[VARIANCE], row[SMOOTHNESS] = energy[0], 4 * long_axes / steepness
                if image:
                    _fill_measure(products, structure, steepness, row)
                    continue
                for i in range(3):
                    row[GRADIENT + i] = energy[1 + i]
                    for j in range(3):
                        row[HESSIAN + 3 * i + j] = structure[1 + i, 1 + j]


@inline
def _fill_fields(samples: LaneArray, fields: LaneArray, energy: LaneArray) -> None:
    """The value and its gradient midway between voxels, less their patch means, and their sums of squares."""
    sx, sy, sz = samples.shape
    dx, dy, dz = min(sx - 1, 1), min(sy - 1, 1), min(sz - 1, 1)
    level, cell = 8 * samples[0, 0, 0], 0  # So that a flat patch is exactly flat.
    for x in range(sx - dx):
        for y in range(sy - dy):
            for z in range(sz - dz):
                a, b = samples[x, y, z], samples[x, y, z + dz]
                c, d = samples[x, y + dy, z], samples[x, y + dy, z + dz]
                near, near_y, near_z = (a + b) + (c + d), (c + d) - (a + b), (b - a) + (d - c)
                a, b = samples[x + dx, y, z], samples[x + dx, y, z + dz]
                c, d = samples[x + dx, y + dy, z], samples[x + dx, y + dy, z + dz]
                far, far_y, far_z = (a + b) + (c + d), (c + d) - (a + b), (b - a) + (d - c)
                fields[0, cell], fields[1, cell] = near + far - level, 2 * (far - near)
                fields[2, cell], fields[3, cell] = 2 * (near_y + far_y), 2 * (near_z + far_z)
                cell += 1
    cells = range(cell)
    a = b = c = d = broadcast(0.0)
    for k in cells:
        a, b, c, d = a + fields[0, k], b + fields[1, k], c + fields[2, k], d + fields[3, k]
    for i, whole in enumerate((a, b, c, d)):
        mean, squares = whole / cell, broadcast(0.0)
        for k in cells:
            fields[i, k] = centred = fields[i, k] - mean
            squares += centred * centred
        energy[i] = squares


@inline
def _fill_products(template: LaneArray, fields: LaneArray, scale: LaneArray, products: LaneArray) -> None:
    for i in range(4):
        a = b = c = d = broadcast(0.0)
        for k in range(fields.shape[1]):
            own = template[i, k]
            a, b = a + own * fields[0, k], b + own * fields[1, k]
            c, d = c + own * fields[2, k], d + own * fields[3, k]
        for j, whole in enumerate((a, b, c, d)):
            products[i, j] = whole * scale


@inline
def _fill_measure(products: LaneArray, structure: LaneArray, steepness: LaneArray, row: LaneArray) -> None:
    correlation = products[0, 0]
    row[WEIGHT] = 1 / (1 + MISFIT_FLOOR - correlation * correlation)
    pull = row[WEIGHT] * correlation
    sharpness = (structure[1, 1] + structure[2, 2] + structure[3, 3]) * steepness
    row[AGREEMENT] = (products[1, 1] + products[2, 2] + products[3, 3]) / sqrt(sharpness)
    for i in range(1, 4):
        row[GRADIENT + i - 1] = pull * products[i, 0]
        for j in range(1, 4):
            # Noise adds to the product of a gradient with itself, but not to that of two images' gradients.
            shared, ideal = 0.5 * (products[i, j] + products[j, i]), correlation * structure[i, j]
            row[HESSIAN + 3 * i + j - 4] = pull * (shared + _LEAST_CURVATURE * (ideal - shared))
