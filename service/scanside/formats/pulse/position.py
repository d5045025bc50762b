"""Where the B1+ maps lie in the patient, which a pulse with gradients cannot do without."""

import numpy as np

from scanside.errors import InputError
from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.siemens_ptx import ADJUSTMENT, stated_values
from scanside.formats.limits import Reading
from scanside.formats.parts.request_files import RequestFiles
from scanside.volume import Affine, Grid, directions, spans_space

# By `Adj.image_ori`: where `values_m`, `values_n` and `values_s` rise, as a site's public script has it.
_ADJUSTMENT_AXES = {0: "PRS", 1: "PSL", 2: "SLP"}
_LEAST_ACROSS_MM = 2


def position(inputs: RequestFiles, maps: Grid, b0: Grid | None, needs_thickness: bool) -> Affine:
    """Returns the maps' affine: their own, an `AdjDataUser`'s, or that of a B0 map of the same shape."""
    if maps.affine is not None:
        return _plausible(maps.affine, maps, "b1")
    for holder in inputs.main.holders:
        if holder.kind == ADJUSTMENT:
            if needs_thickness and maps.shape3[2] == 1:
                raise InputError("slice_mm: an AdjDataUser of one slice does not give its thickness. Set it.")
            return _of_adjustment(holder, inputs.reading)
    if b0 is not None and b0.affine is not None and b0.shape3 == maps.shape3:
        inputs.reading.warn("The B1+ maps have no position, so that of the B0 map was taken for theirs.")
        return _plausible(b0.affine, maps, "b0_hz")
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


def _of_adjustment(holder: Holder, reading: Reading) -> Affine:
    axes_mm = [stated_values(holder, f"Adj.values_{axis}", reading) for axis in "mns"]
    orientation = stated_values(holder, "Adj.image_ori", reading).tolist()
    if len(orientation) == 1 and orientation[0] in _ADJUSTMENT_AXES and all(map(len, axes_mm)):
        steps = [np.diff(each) if len(each) > 1 else np.ones(1) for each in axes_mm]
        along, affine = directions(_ADJUSTMENT_AXES[orientation[0]]).T, np.eye(4)
        affine[:3, :3], affine[:3, 3] = (
            along * [each[0] for each in steps],
            along @ [each[0] for each in axes_mm],
        )
        if spans_space(affine) and all(np.allclose(each, each[0], rtol=1e-3) for each in steps):
            reading.warn(
                "No specification says which way an AdjDataUser's axes run in the patient, and any rotation "
                "of its slices is not read. Confirm them with kind=phantom-check, for this protocol."
            )
            return affine
    raise InputError(
        f"b1: {holder.label} has no image_ori of 0, 1 or 2 with evenly spaced values_m, values_n and "
        "values_s, so its position is not known. Export it again."
    )
