"""Where the B1+ maps lie in the patient, which a pulse with gradients cannot do without."""

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.siemens_ptx import ADJUSTMENT, stated_values
from scanside.formats.limits import Reading
from scanside.formats.parts.request_files import RequestFiles, refuse_option
from scanside.volume import Affine, Grid, directions, spans_space

# By `Adj.image_ori`: where `values_m`, `values_n` and `values_s` rise unrotated, by a public script.
_ADJUSTMENT_AXES = {0: "PRS", 1: "PSL", 2: "SLP"}
_MOST_STRAY_QUARTERS = 0.005
_LEAST_ACROSS_MM = 2


def position(
    inputs: RequestFiles, maps: Grid, b0: Grid | None, map_axes: str | None, needs_thickness: bool
) -> tuple[Affine, bool]:
    """Returns the maps' affine: their own, an `AdjDataUser`'s, or that of a B0 map of the same shape.

    With it comes whether the directions of its axes are a guess, for want of `map_axes`.
    """
    for holder in inputs.main.holders:
        if holder.kind == ADJUSTMENT:
            if needs_thickness and maps.shape3[2] == 1:
                raise InputError("slice_mm: an AdjDataUser of one slice does not give its thickness. Set it.")
            return _of_adjustment(holder, map_axes, inputs.reading), map_axes is None
    refuse_option("map_axes", map_axes, "maps other than an AdjDataUser")
    if maps.affine is not None:
        return _plausible(maps.affine, maps, "b1"), False
    if b0 is not None and b0.affine is not None and b0.shape3 == maps.shape3:
        inputs.reading.warn("The B1+ maps have no position, so that of the B0 map was taken for theirs.")
        return _plausible(b0.affine, maps, "b0_hz"), False
    raise InputError(
        "b1: has no position in the patient, which a pulse's gradients need. Send DICOM or NIfTI, or save a "
        "4×4 variable named affine, from a voxel's index to RAS mm, in the same .npz or .mat."
    )


def _plausible(affine: Affine, maps: Grid, part: str) -> Affine:
    across_mm = float((np.linalg.norm(affine[:3, :3], axis=0) * maps.shape3).max())
    if np.array_equal(affine, np.eye(4)):
        raise InputError(
            f"{part}: its affine is the identity, which is no position in the patient. Save it with the "
            "scan's own affine, from a voxel's index to RAS mm."
        )
    if across_mm < _LEAST_ACROSS_MM:
        raise InputError(f"{part}: its affine makes it {across_mm:.2g} mm across. Give the affine in mm.")
    return affine


def _of_adjustment(holder: Holder, map_axes: str | None, reading: Reading) -> Affine:
    axes_mm = [stated_values(holder, f"Adj.values_{axis}", reading) for axis in "mns"]
    along, affine = _adjustment_axes(holder, map_axes, reading).T, np.eye(4)
    if all(map(len, axes_mm)):
        steps = [np.diff(each) if len(each) > 1 else np.ones(1) for each in axes_mm]
        affine[:3, :3] = along * [each[0] for each in steps]
        affine[:3, 3] = along @ [each[0] for each in axes_mm]
        if spans_space(affine) and all(np.allclose(each, each[0], rtol=1e-3) for each in steps):
            return affine
    raise InputError(
        f"b1: {holder.label} has no evenly spaced values_m, values_n and values_s, so its position is not "
        "known. Export it again."
    )


def _adjustment_axes(holder: Holder, map_axes: str | None, reading: Reading) -> NDArray[np.float64]:
    """A row in RAS for each of the file's axes. Which way `image_ipr` turns them is not published."""
    quarters = stated_values(holder, "Adj.image_ipr", reading)[:1].sum() / (np.pi / 2)
    if not abs(quarters - np.round(quarters)) < _MOST_STRAY_QUARTERS:
        raise InputError(
            f"b1: the slices of {holder.label} are rotated by {90 * quarters:.3g}° in their plane, and the "
            "file does not say which way. Map again with a rotation of 0° or 90°, or send the DICOM."
        )
    if map_axes is not None:
        return directions(map_axes)
    orientation = stated_values(holder, "Adj.image_ori", reading).tolist()
    if len(orientation) != 1 or orientation[0] not in _ADJUSTMENT_AXES:
        raise InputError(f"map_axes: {holder.label} has no image_ori of 0, 1 or 2 to give its axes. Set it.")
    m, n, s = directions(_ADJUSTMENT_AXES[orientation[0]])
    for _ in range(round(quarters) % 4):
        m, n = n, -m
    return np.asarray(np.array([m, n, s]) + 0.0)
