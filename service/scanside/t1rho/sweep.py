"""Fits a whole stack on the CPU. Each thread gathers, fits and stores tile after tile, all in one kernel."""

import numpy as np
from numpy.typing import NDArray

from scanside.runtime.kernels import inline, kernel, next_tile
from scanside.runtime.run import Run, Turn
from scanside.runtime.simd.cpu import LANES, Floats, run_bound
from scanside.t1rho.fitter import Fitter, Workspace
from scanside.t1rho.kernels.scaling import SIGMA
from scanside.t1rho.noise_model import Noise, SigmaMap, read_sigmas
from scanside.t1rho.status import Status
from scanside.t1rho.tiles import FlatMaps, Source, Stack, gather

# A tile's rows stay in the core's own cache. An odd number of vectors, since rows a power of two apart would
# compete for the same few cache sets.
_TILE_VOXELS = 63 * LANES
# Threads take this many tiles' positions at a time, so that a sparse mask still fills its vectors.
_MASKED_SPAN_TILES = 4
_NO_MASK = np.empty(0, np.bool_)
_NOT_FITTED = Status.NOT_FITTED.value


def fit_tiles(stack: Stack, fitter: Fitter, noise: Noise, run: Run) -> FlatMaps:
    """The maps of every voxel. The fitter's networks must be programs, as all but a `paper` model are."""
    maps = FlatMaps(stack, fitter.names, fitter.codes)
    span = _TILE_VOXELS * (1 if stack.inside is None else _MASKED_SPAN_TILES)
    spans = -(-stack.size // span)
    workspace = fitter.workspace(noise, _TILE_VOXELS, min(spans, run.pool.threads))
    inside = _NO_MASK if stack.inside is None else stack.inside
    arguments = span, stack.source, inside, noise.as_map(), workspace, maps.values, maps.codes

    # The kernel reads the images and the tables by address. After Ctrl-C a worker may outlive this call.
    def take_turn(turn: Turn, _kept_alive: object = (stack, fitter)) -> None:
        _fit_spans(turn, *arguments)

    run.share(take_turn, spans)
    return maps


@kernel
def _fit_spans(
    turn: Turn,
    span: int,
    source: Source,
    inside: NDArray[np.bool_],
    sigmas: SigmaMap,
    workspace: Workspace,
    values: Floats,
    codes: NDArray[np.uint8],
) -> None:
    rows = workspace.memory[turn.thread]
    signals, found = rows[: workspace.scales], rows[workspace.outputs :]
    sigma_row = rows[workspace.scales + SIGMA]
    listed, offsets = np.empty(span, np.int64), np.empty(rows.shape[1], np.int64)
    while True:
        number = next_tile(turn)
        if number < 0:
            return
        first, last = number * span, min((number + 1) * span, values.shape[1])
        count = _list_wanted(listed, inside, first, last)
        if count < last - first:
            _leave_out(values, codes, first, last)
        for start in range(0, count, len(offsets)):
            positions = listed[start : min(start + len(offsets), count)]
            voxels = gather(signals, source, positions, offsets)
            read_sigmas(sigma_row, sigmas, positions)
            run_bound(workspace.programs, voxels, turn.thread * rows.size)
            _store(values, found, positions)
            _store(codes, found[len(values) :], positions)


@inline
def _list_wanted(listed: NDArray[np.int64], inside: NDArray[np.bool_], first: int, last: int) -> int:
    """Lists the positions from `first` to before `last` that are inside the mask, and returns their count."""
    count = 0
    if len(inside):
        for position in range(first, last):
            listed[np.uint64(count)] = position
            count += inside[np.uint64(position)]
        return count
    for at in range(last - first):
        listed[at] = first + at
    return last - first


@inline
def _leave_out(values: Floats, codes: NDArray[np.uint8], first: int, last: int) -> None:
    for row in range(len(values)):
        numbers = values[row][first:last]
        for at in range(len(numbers)):
            numbers[at] = np.nan
    for row in range(len(codes)):
        code, these = np.uint8(_NOT_FITTED if row == len(codes) - 1 else 0), codes[row][first:last]
        for at in range(len(these)):
            these[at] = code


@inline
def _store(maps: NDArray[np.generic], found: Floats, positions: NDArray[np.int64]) -> None:
    is_unbroken = positions[-1] - positions[0] == len(positions) - 1
    for row in range(len(maps)):
        target, numbers = maps[row], found[row]
        if is_unbroken:
            target = target[positions[0] :]
            for at in range(len(positions)):
                target[at] = numbers[at]
        else:
            for at in range(len(positions)):
                target[np.uint64(positions[at])] = numbers[at]
