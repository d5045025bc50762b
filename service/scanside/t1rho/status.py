"""What became of a voxel."""

from enum import IntEnum


class Status(IntEnum):
    """The values of the `status` map."""

    CONVERGED = 0
    NOT_FITTED = 1
    """Outside the mask, or no signal. The maps hold NaN."""
    ON_BOUND = 2
    STOPPED = 3
    """At the iteration cap, or never refined."""
    FAILED = 4
    """As on non-finite input. The maps hold NaN."""
    UNDETERMINED = 5
    """The main time's standard error is over half its value. Goes before 0, 2, 3 and 6."""
    MISFIT = 6
    """The residual is both beyond noise and large. Goes before 0, 2 and 3, unless a bound holds the time."""
    MISALIGNED = 7
    """Motion is left that could not be corrected. The maps hold the fit."""


SUSPECT = 8
"""The kernels add this to the status of a voxel that is likely misfit, until its neighbours settle it."""
