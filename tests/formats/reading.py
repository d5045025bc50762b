"""The readers without the solvers, and the checks that several test files share."""

from types import SimpleNamespace

import numpy as np
import pytest

import scanside
from scanside.formats.parts.overlays import placed, read_unplaced
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.b1 import read_b1
from scanside.formats.t1rho.images import read_images
from scanside.formats.t1rho.times import TimeTag
from scanside.jobs.arguments import split_arguments
from scanside.jobs.shim import SHIM
from scanside.jobs.t1rho import T1RHO
from scanside.runtime.run import Run


def t1rho_input(images, **arguments):
    parts, options = split_arguments(T1RHO, {"images": images, **arguments})
    inputs = RequestFiles(parts, T1RHO.parts, options.variables)
    tag = options.tsl_tag and TimeTag(options.tsl_tag, options.tsl_unit, required=True)
    found = read_images(inputs, options.tsl_ms, tag, options.time_axis, options.series or ())
    drawn = read_unplaced(inputs, "labels", found.stack.grid)
    facts = {name: getattr(found, name) for name in ("t2_prep_ms", "spin_lock_hz", "excitations")}
    facts["labels"] = drawn and placed(drawn, found.stack.grid, inputs.reading)(Run())
    return _loaded(
        inputs, found.stack, tsl_ms=found.times.ms, label_names=drawn and drawn.label_names, **facts
    )


def b1_input(b1, **arguments):
    parts, options = split_arguments(SHIM, {"b1": b1, **arguments})
    inputs = RequestFiles(parts, SHIM.parts, options.variables)
    found = read_b1(inputs, options.channel_axis, options.series or (), options.slice_numbering)
    return _loaded(inputs, found.stack, unit=found.unit, default_shim=found.default_shim)


def _loaded(inputs, stack, **facts):
    sent = read_unplaced(inputs, "mask", stack.grid)
    mask = sent and placed(sent, stack.grid, inputs.reading)
    values = stack.load(Run())
    assert (values.shape, values.dtype) == (stack.shape, stack.dtype)
    assert values.flags.aligned
    warnings, affine = inputs.reading.warnings, stack.grid.affine
    return SimpleNamespace(
        values=values, affine=affine, mask=mask and mask(Run()), warnings=warnings, **facts
    )


def fit(images, tsl_ms=None, **options):
    return scanside.fit_t1rho(images, tsl_ms, method="nls", motion="none", **options)


def refused(message, call, *arguments, error=scanside.InputError, **keywords):
    """The call raises the error, which says `message` and nothing about the patient."""
    with pytest.raises(error, match=message) as caught:
        call(*arguments, **keywords)
    assert "Zzyzx" not in str(caught.value)


def positions(values, affine):
    """Each voxel's place in the patient, in the order of the voxels' values, which must all differ."""
    assert len(np.unique(values)) == values.size
    indices = np.unravel_index(np.argsort(values, axis=None), values.shape)
    return affine[:3, :3] @ indices + affine[:3, 3:]
