"""The statuses that a voxel's own fit cannot settle: above all, misfit that is only likely.

A fault such as banding covers an area, and noise does not. So a residual that is only likely to be beyond
noise counts where most of the tissue around it has one too.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel, next_tile
from scanside.runtime.run import Run, Turn
from scanside.t1rho.kernels.misfit import LARGE_RESIDUAL
from scanside.t1rho.noise.segments import in_plane
from scanside.t1rho.status import SUSPECT, Status
from scanside.t1rho.tiles import TILE_VOXELS, Stack

# The window reaches this far, and a voxel further for each of these correlations that the noise exceeds. Its
# at most 121 votes fit in a byte.
_REACH, _WIDER_FROM = 3, (0.5, 0.75)
# The voxels around that look misfit, less those that look sound. A suspect is misfit from this lead on, and
# any determined voxel from this share of the window on.
_LEAD_FOR_A_SUSPECT, _LEAD_FOR_ANY = 2, 0.25
_BAND_VOXELS = 2**16
_NOT_FITTED, _STOPPED, _MISFIT = Status.NOT_FITTED.value, Status.STOPPED.value, Status.MISFIT.value

Statuses: TypeAlias = NDArray[np.uint8]


def settle_misfit(flagged: Statuses, stack: Stack, correlation: list[float], run: Run) -> Statuses:
    """A stack's flat map of statuses without `SUSPECT`, and with `MISFIT` where neighbours agree.

    `correlation` is that of next-door voxels' noise, along each axis.
    """
    plane = in_plane(stack.shape)
    wider = max([correlation[axis] for axis in plane])
    reach = _REACH + (wider > _WIDER_FROM[0]) + (wider > _WIDER_FROM[1])
    # In memory the grid is (before, rows, between, columns, after), where rows and columns span the plane.
    sizes, places = [stack.shape[axis] for axis in stack.axes], sorted(map(stack.axes.index, plane))
    row, column = places[0], places[-1]
    line = math.prod(sizes[column:])
    shape = (math.prod(sizes[:row]), sizes[row] if row < column else 1, -1, line)
    status, band = np.empty_like(flagged), max(_BAND_VOXELS // line, 4 * reach)
    volumes = flagged.reshape(shape), status.reshape(shape)
    before, rows, between, _ = volumes[0].shape
    run.share(_vote, before * between * -(-rows // band), *volumes, band, line // sizes[column], reach)
    return status


def judge_by_size(status: NDArray[np.uint8], nrmsr: NDArray[np.float32]) -> None:
    """For a handful of voxels, whose misfit cannot be told from noise: any large residual is misfit."""
    status[np.isin(status, (Status.CONVERGED, Status.STOPPED)) & (nrmsr > LARGE_RESIDUAL)] = Status.MISFIT


def mark_air(status: Statuses, stack: Stack, air_energy: float, run: Run) -> None:
    """For a fit without σ: makes each fitted voxel undetermined whose Σ signal² is under `air_energy`."""

    def mark(span: slice) -> None:
        signals = stack.rows(np.arange(span.start, span.stop))[:, : span.stop - span.start]
        is_air = np.square(signals, dtype=np.float64).sum(axis=0) < air_energy
        status[span][is_air & ~np.isin(status[span], (Status.NOT_FITTED, Status.FAILED))] = (
            Status.UNDETERMINED
        )

    run.map(mark, stack.spans_of(TILE_VOXELS))


@kernel
def _vote(turn: Turn, flagged: Statuses, status: Statuses, band: int, step: int, reach: int) -> None:
    """A tile is a `band` of rows in one plane. Along a row, neighbours are `step` apart."""
    _, rows, between, line = flagged.shape
    bands, margin = -(-rows // band), reach * step
    lead_for_any = np.int8(math.ceil(_LEAD_FOR_ANY * (2 * reach + 1) ** 2))
    padded, leads = np.zeros(line + 2 * margin, np.int8), np.empty(line, np.int8)
    columns = padded[margin : margin + line]
    while True:
        tile = next_tile(turn)
        if tile < 0:
            return
        before, within, first = tile // bands // between, tile // bands % between, tile % bands * band
        columns[:] = 0
        for row in range(max(first - reach, 0), min(first + reach, rows)):
            _add_votes(columns, flagged[before, row, within], 1)
        for row in range(first, min(first + band, rows)):
            if row + reach < rows:
                _add_votes(columns, flagged[before, row + reach, within], 1)
            _sum_along(leads, padded, step)
            _decide(status[before, row, within], flagged[before, row, within], leads, lead_for_any)
            if row >= reach:
                _add_votes(columns, flagged[before, row - reach, within], -1)


@inline
def _is_sound(flagged: int) -> bool:
    return (flagged <= _STOPPED) & (flagged != _NOT_FITTED)


@inline
def _add_votes(sums: NDArray[np.int8], flagged: Statuses, sign: int) -> None:
    for at in range(len(sums)):
        sums[at] += sign * (flagged[at] >= _MISFIT) - sign * _is_sound(flagged[at])


@inline
def _sum_along(sums: NDArray[np.int8], padded: NDArray[np.int8], step: int) -> None:
    for at in range(len(sums)):
        sums[at] = padded[at]
    for shift in range(step, len(padded) - len(sums) + 1, step):
        shifted = padded[shift:]
        for at in range(len(sums)):
            sums[at] += shifted[at]


@inline
def _decide(status: Statuses, flagged: Statuses, leads: NDArray[np.int8], lead_for_any: np.int8) -> None:
    for at in range(len(status)):
        confirmed = (flagged[at] >= _MISFIT) & (leads[at] >= _LEAD_FOR_A_SUSPECT)
        outvoted = _is_sound(flagged[at]) & (leads[at] >= lead_for_any)
        status[at] = _MISFIT if confirmed | outvoted else flagged[at] & (SUSPECT - 1)
