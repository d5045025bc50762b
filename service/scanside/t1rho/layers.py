"""Splits cartilage into a deep and a superficial layer, by depth from the bone.

A voxel's depth is its distance in mm to the nearest voxel of bone, in 3D. It is deep if that is less than
halfway from the least to the greatest depth of its region over the same patch of bone. So the border follows
the cartilage's thickness, and a gap between the two labels does not move it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.runtime.run import Run
from scanside.t1rho.regions import find_regions

if TYPE_CHECKING:
    from scipy.spatial import KDTree

DEEP, SUPERFICIAL = 1, 2
# No cartilage has half of its voxels further than this from its bone.
_DEEPEST_MM = 10.0
# The side of a patch of bone, and the SD over which patches are averaged: less than thickness changes over.
_PATCH_MM = 1.5
_MOST_PATCHES_ACROSS = 100
_MOST_NAMED = 20
_SAMPLED_VOXELS = 64
_TILE_VOXELS = 2**13


class Layers(NamedTuple):
    """The outcome of `find_layers`."""

    map: NDArray[np.uint8]
    """In the labels' shape: 1 deep, 2 superficial, 0 in no layer."""
    warnings: list[str]


def find_layers(labels: NDArray[Any], bone: Collection[int], voxel_mm: Sequence[float], run: Run) -> Layers:
    """The layers of each region of `labels` that lies on one of the labels in `bone`.

    Each region is measured from the one bone that most of it is nearest to, so that the surface of thick
    cartilage is not taken to lie on the bone across the joint.
    """
    from scipy.spatial import KDTree  # SciPy takes a while to import, and most fits have no layers.

    volume = np.atleast_3d(labels)
    order: Any = "F" if volume.flags.f_contiguous else "C"
    regions = find_regions(volume.ravel(order))
    if missing := sorted(set(bone) - set(regions)):
        raise InputError(f"bone: the labels have no region {missing[0]}. Give the numbers of the bones.")
    spacing = np.array([*voxel_mm, 1.0][:3])

    def in_mm(positions: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.asarray(np.column_stack(np.unravel_index(positions, volume.shape, order)) * spacing)

    def surface(label: int) -> KDTree:
        border = _border(regions[label], volume, order)
        return KDTree(in_mm(border), balanced_tree=False, compact_nodes=False)

    surfaces = run.map(surface, sorted(set(bone)))
    found, far = np.zeros(volume.size, np.uint8), []
    for label, positions in regions.items():
        if label in bone:
            continue
        sample = in_mm(positions[:: 1 + len(positions) // _SAMPLED_VOXELS])
        depths_mm = [np.median(tree.query(sample)[0]) for tree in surfaces]
        if min(depths_mm) > _DEEPEST_MM:
            far.append(str(label))
        else:
            is_deep = _is_deep(in_mm(positions), surfaces[int(np.argmin(depths_mm))], run)
            found[positions] = np.where(is_deep, DEEP, SUPERFICIAL)
    named = ", ".join(far[:_MOST_NAMED])
    warning = f"Layers were not made for label {named}: most of it is over {_DEEPEST_MM:g} mm from bone."
    return Layers(found.reshape(volume.shape, order=order).reshape(labels.shape), [warning] if far else [])


def with_layers(
    regions: dict[int, NDArray[np.intp]], layers: NDArray[np.uint8] | None
) -> dict[tuple[int, str | None], NDArray[np.intp]]:
    """By label and layer: each whole region's positions in the flat `layers`, then its layers'."""
    split: dict[tuple[int, str | None], NDArray[np.intp]] = {}
    for label, positions in regions.items():
        split[label, None] = positions
        for value, name in ((DEEP, "deep"), (SUPERFICIAL, "superficial")):
            if layers is not None and len(some := positions[layers[positions] == value]):
                split[label, name] = some
    return split


def _border(positions: NDArray[np.intp], volume: NDArray[Any], order: Any) -> NDArray[np.intp]:
    """Those of a region's flat positions that have a neighbour outside it. It may hold a few more."""
    flat = volume.ravel(order)
    on_border = np.zeros(len(positions), bool)
    for stride in np.empty(volume.shape, bool, order).strides:
        for step in (-stride, stride):
            on_border |= flat.take(positions + step, mode="wrap") != flat[positions[0]]
    return positions[on_border] if on_border.any() else positions


def _is_deep(points_mm: NDArray[np.float64], bone: KDTree, run: Run) -> NDArray[np.bool_]:
    from scipy import ndimage

    tiles = run.map(bone.query, np.array_split(points_mm, 1 + len(points_mm) // _TILE_VOXELS))
    depths_mm, nearest = map(np.concatenate, zip(*tiles, strict=True))
    feet_mm = bone.data[nearest]
    # Voxels far larger than cartilage is thick must not make a grid of more patches than memory holds.
    patch_mm = max(_PATCH_MM, np.ptp(feet_mm, axis=0).max() / _MOST_PATCHES_ACROSS)
    cells = np.rint((feet_mm - feet_mm.min(axis=0)) / patch_mm).astype(np.intp).T
    shape = tuple(cells.max(axis=1) + 1)
    flat_cells = np.ravel_multi_index(tuple(cells), shape)

    least, greatest = np.full(shape, np.inf).ravel(), np.zeros(shape).ravel()
    np.minimum.at(least, flat_cells, depths_mm)
    np.maximum.at(greatest, flat_cells, depths_mm)

    def over_patches(weights: NDArray[np.float64] | None) -> NDArray[np.float32]:
        sums = np.bincount(flat_cells, weights, len(least)).reshape(shape).astype(np.float32)
        return np.asarray(ndimage.gaussian_filter(sums, 1, mode="constant", radius=2).ravel()[flat_cells])

    halfway_mm = over_patches(least[flat_cells] + greatest[flat_cells]) / (2 * over_patches(None))
    return np.asarray(depths_mm < halfway_mm)
