"""Decides whether the fit removes a noise floor, and of how many channels.

Air tells the number of channels n, and the tissue's own residuals tell σ, so the floor 2nσ² follows the noise
map into the body, where parallel imaging raises it. Each way in which air can mislead leads to no floor.
"""

import math
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.runtime.run import Run
from scanside.t1rho.kernels.scaling import ENERGY, PEAK
from scanside.t1rho.noise.air import Air, flat_segments, measure_air
from scanside.t1rho.noise.measure import Level
from scanside.t1rho.noise.pilot import Pilot

# Magnitudes that were resampled can have a few negative values, but not this share.
_SIGNED = 0.02
# Air is sought in the first many segments and, if any is seen, measured in two batches of the second.
_GLANCE, _AIR_BATCH = 320, 1280
# The tissue's σ over the air's. Outside this range, the scanner has treated the air in a way of its own.
_PLAUSIBLE_RATIO = (1 / 3, 4.0)
# Where σ² is even and this near to the air's, the air tells it better: no fit comes into it.
_SAME_NOISE = 0.15
# A floor that raises the tissue's mean cost by this many σ², and standard errors on top, is not there.
_WORSE_FIT, _SIGNIFICANT, _LARGEST_CHANGE = 0.02, 3.0, 4.0
# Where the model misfits anyway, even a true floor can raise the cost: by up to this share of the misfit.
_BY_MISFIT = 0.2
_TRIAL_VOXELS = 4096
# From this many channels on, the misfit that the floor gives a plain fit would add over 3% to σ².
_HIGH_FLOOR = 5.0
# A floor guessed wrongly can only raise the σ² that is measured, so each guess is a share of the last one.
_FIRST_GUESS, _SECOND_GUESS = 0.5, 0.8

Finding: TypeAlias = Literal[
    "measured", "given", "least", "ignored", "not_magnitude", "no_air", "implausible", "not_removable"
]
"""Why a floor is removed, which is so for the first three, or why none is.

`least` is that of one channel, which every magnitude has. Only a pooled fit without air assumes it.
"""


class Floor(NamedTuple):
    """What became of the noise floor."""

    finding: Finding
    coils: float
    """The number of channels whose floor the fit removes; 0 for none."""
    level: Level | None
    """The noise that goes with it. None if it is unknown."""
    air: Air | None = None
    """What the air showed, if it was sought and found."""


def find_floor(pilot: Pilot, run: Run) -> Floor:
    """Follows the options `noise`, `noise_coils` and `noise_sigma`, and measures what they leave open."""
    options, sample = pilot.fitter.options, pilot.sample

    def floor(finding: Finding, coils: float = 0, air: Air | None = None) -> Floor:
        if not options.noise_sigma:
            return Floor(finding, coils, _level(pilot, coils, air))
        measured, given = pilot.level(), min(options.noise_sigma / sample.unit, 1e15)
        return Floor(finding, coils, Level(given * given, None, measured.correlation if measured else None))

    is_signed = np.count_nonzero(sample.signals < 0) > _SIGNED * np.count_nonzero(sample.signals != 0)
    if options.noise_coils and is_signed:
        raise InputError(
            "noise_coils: is for magnitude images, and these have negative values. Leave it out."
        )
    if options.floor_option:
        return floor("given", options.noise_coils or 1.0)
    if options.noise == "gaussian":
        return floor("ignored")
    if pilot.fitter.is_complex or is_signed:
        return floor("not_magnitude")
    if not pilot.tissue.any():
        return floor("no_air")
    if (air := _find_air(pilot, run)) is None:
        # Pooling shrinks the noise but not the floor, which would then make faint tissue precisely wrong.
        level = floor("least", 1.0).level if options.pools and sample.signals.min() >= 0 else None
        if level and level.typical and not _fits_worse(pilot, level, 1.0):
            return Floor("least", 1.0, level)
        return floor("no_air")
    if options.method == "dl" or (level := floor("measured", air.coils, air).level) is None:
        return floor("not_removable")._replace(air=air)
    low, high = _PLAUSIBLE_RATIO
    if not low**2 < level.typical / air.variance < high**2 or _fits_worse(pilot, level, air.coils):
        return floor("implausible")
    return Floor("measured", air.coils, level)


def _level(pilot: Pilot, coils: float, air: Air | None) -> Level | None:
    """σ² under this floor. A high floor is measured in two rounds, from a guess that errs on the low side."""

    def is_the_airs(level: Level | None) -> bool:
        return bool(level and air and not level.field and abs(level.typical / air.variance - 1) < _SAME_NOISE)

    if coils < _HIGH_FLOOR or pilot.variance is None:
        level = pilot.level(coils)
    else:
        guess = Level(air.variance if air else _FIRST_GUESS * pilot.variance)
        level = pilot.level(coils, guess, roughly=True)
        if level and not (is_the_airs(level) and level.correlation is None):
            level = pilot.level(coils, guess if is_the_airs(level) else level.scaled(_SECOND_GUESS))
    return level._replace(typical=air.variance) if level and air and is_the_airs(level) else level


def _find_air(pilot: Pilot, run: Run) -> Air | None:
    """Air counts wherever it lies, inside the mask or not."""
    stack, elapsed_ms = pilot.stack, pilot.fitter.protocol.elapsed_ms

    def flat_in(batch: int) -> NDArray[np.float32]:
        segments = pilot.anywhere.draw(min(_AIR_BATCH if batch else _GLANCE, stack.size // 8 + 1), batch)
        flat = flat_segments(stack.rows(segments.positions.ravel()), pilot.sample.unit, elapsed_ms)
        return flat.compress(segments.on_grid[-1] & (flat[0] > 0), axis=1)

    if not (flat := flat_in(0)).size:
        return None
    return measure_air(np.concatenate([flat, *run.map(flat_in, (1, 2))], axis=1), len(elapsed_ms))


def _fits_worse(pilot: Pilot, level: Level, coils: float) -> bool:
    """Whether the tissue contradicts this floor, as it does by decaying to below it."""
    sample, fitter = pilot.sample, pilot.fitter
    (some,), segments = pilot.tissue.ravel().nonzero(), sample.segments
    some = some[:: -(-some.size // _TRIAL_VOXELS)]
    tile = pilot.stack.tile(segments.positions.take(some))
    noise = pilot.noise_at(
        segments.grid_index.reshape(-1, pilot.tissue.size).take(some, axis=1), level, coils
    )
    energies = tile.scales[ENERGY, : tile.count] * np.square(
        tile.scales[PEAK, : tile.count] / np.asarray(noise.sigma)
    )
    fits = (fitter.fit(tile, each) for each in (noise, replace(noise, coils=0)))
    floored, plain = (energies * np.square(maps[fitter.names.index("nrmsr")]) for maps in fits)
    rise = np.clip(floored - plain, -_LARGEST_CHANGE, _LARGEST_CHANGE)
    spare = len(fitter.protocol) - fitter.models[0].unknowns
    misfit = max(float(np.minimum(plain - spare, 10 * max(spare, 1)).mean()), 0.0)
    chance = _SIGNIFICANT * rise.std() / math.sqrt(len(rise))
    return bool(rise.mean() > _WORSE_FIT + chance + _BY_MISFIT * misfit)
