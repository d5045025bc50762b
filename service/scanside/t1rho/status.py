"""What became of a voxel."""

from enum import IntEnum


class Status(IntEnum):
    CONVERGED = 0
    NOT_FITTED = 1
    """Outside the mask, or no signal. The maps hold NaN."""
    ON_BOUND = 2
    STOPPED = 3
    """At the iteration cap, or never refined."""
    FAILED = 4
    """As on non-finite input. The maps hold NaN."""
    UNDETERMINED = 5
    """The main time's standard error is over half its value. Goes before 0, 2 and 3."""
