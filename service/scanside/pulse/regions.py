"""The pulses of a request's regions: their search, and their simulation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.ptx.units import GAMMA_RAD_PER_S_T
from scanside.pulse.bloch import Chains, simulate
from scanside.pulse.descent import Problems, descend
from scanside.pulse.timing import RASTER_S, Timing
from scanside.runtime.kernels import empty_aligned
from scanside.runtime.simd.lanes import LANES
from scanside.shim.region.blocks import tiles_of
from scanside.shim.region.regions import Regions

# Off-resonance may turn `M` so far in one segment of a shaped sub-pulse, while the pulse is optimised.
_SEGMENT_RAD, _MOST_SEGMENTS = 0.5, 16
# How far starts stray from the static shim. Near ones inherit its nulls, which no descent removes.
_SPREADS = (0.4, 2, 5)
# A tile of a simulation has at most so many rotations of a block, and so many blocks.
_SIMULATED_ROTATIONS, _MOST_SIMULATED_BLOCKS = 2**15, 1024


class Design(NamedTuple):
    """Some regions' pulses of one timing, before they are sampled."""

    timing: Timing
    regions: NDArray[np.intp]
    volts: NDArray[np.complex128]
    """`(regions, points, channels)`: each sub-pulse's peak."""
    steps: Reals
    """`(regions, points − 1, axes)`: each gap's blips, from −1 to 1."""

    def only(self, chosen: NDArray[np.bool_]) -> "Design":
        """Returns some of the pulses."""
        return Design(self.timing, self.regions[chosen], self.volts[chosen], self.steps[chosen])


class Budget(NamedTuple):
    """The regions' limits, for weights in volts."""

    forms: Reals
    scales: Reals
    """`(regions, forms)`: 1 over the most that a form's sum over all samples may be."""
    peak_scales: Reals
    """For each channel, 1 over the most that its square may be."""


class _Round(NamedTuple):
    """One round of the search. Its best starts go on to the next."""

    starts: int
    voxels_per_unknown: int
    most_steps: int
    tolerance: float


_FOR_A_VOLUME = (
    _Round(32, 6, 14, 1e-2),
    _Round(8, 16, 30, 1e-3),
    _Round(2, 64, 40, 2e-4),
    _Round(1, 384, 10, 2e-4),
)
_FOR_A_SLICE = (_Round(12, 8, 12, 1e-2), _Round(3, 24, 20, 2e-3), _Round(1, 384, 15, 5e-4))


class PulseRegions:
    """A shim's regions, with their voxels' `(3, voxels)` positions in RAS mm and off-resonance in Hz.

    Every pulse with blips has this `timing`. The maps times `tesla_per_unit` are in T/V.
    """

    def __init__(
        self,
        regions: Regions,
        positions_mm: Reals,
        b0_hz: Reals,
        timing: Timing,
        target_deg: float,
        tesla_per_unit: float,
    ) -> None:
        self.voxels, self.slices, self._regions = regions.voxels, regions.slices, regions
        firsts, counts = self.voxels.bounds[:-1], self.voxels.counts
        self.target_rad = math.radians(target_deg) * self.voxels.share_of_target
        self.centre_mm = np.add.reduceat(positions_mm, firsts, axis=1).T / counts[:, None]
        self._tesla_per_volt = tesla_per_unit * regions.unit
        b0_rad = 2 * np.pi * RASTER_S * b0_hz
        self._most_b0_rad = np.maximum.reduceat(np.abs(b0_rad), firsts)
        blips = (
            timing.step_rad_mm * timing.blip_axes @ (positions_mm - self.centre_mm.T.repeat(counts, axis=1))
        )
        order = regions.blocks.voxel_order()
        self._geometry = empty_aligned((len(order), 1 + len(blips), LANES), np.float32)
        for row, values in enumerate((b0_rad, *blips)):
            self._geometry[:, row] = values.take(order)
        self._lanes = np.empty(len(b0_hz), np.intp)
        self._lanes[order.ravel()] = np.arange(order.size)

    def flip_deg(self, designs: Sequence[Design]) -> Reals:
        """Returns each voxel's flip angle, by the Bloch equations over exactly the samples of its pulse.

        The designs must hold a pulse for every region.
        """
        blocks = self._regions.blocks
        flips = empty_aligned((len(blocks.values), LANES), np.float32)
        for design in designs:
            chains = self._chains(design.timing, len(design.timing.shape))
            size = _SIMULATED_ROTATIONS // (design.timing.points * chains.segments.shape[1]) or 1
            tiles = tiles_of(blocks.counts[design.regions], min(size, _MOST_SIMULATED_BLOCKS))
            self._regions.run.share(
                simulate, len(tiles), tiles, chains, design.regions, self._unknowns(design), flips
            )
        return np.asarray(flips.take(self._lanes) * np.float64(180 / np.pi))

    def nrmse(self, flip_deg: Reals) -> Reals:
        """Returns each region's weighted RMS of the flip angle over its target, less 1 or any pattern."""
        error = flip_deg * (1 / np.degrees(self.target_rad)).repeat(self.voxels.counts) - self.voxels.pattern
        return np.sqrt(self.voxels.means(error * error))

    def search(self, timing: Timing, budget: Budget, static: Design) -> Design:
        """Returns the best pulses that are found from seeded starts around the `static` shims.

        Each round descends on more voxels than the one before, from the best of its results.
        """
        rounds, regions = _FOR_A_SLICE if timing.select_mt_m else _FOR_A_VOLUME, static.regions
        starts = self._starts(timing, static, rounds[0].starts if timing.points > 1 else 1)
        problems, rows = self._problems(timing, budget), np.arange(len(regions))[:, None]
        for kept, voxels, most_steps, tolerance in rounds:
            starts = np.ascontiguousarray(starts[:, :kept])
            wanted, costs = voxels * starts.shape[2] * self._regions.sparsity, np.empty(starts.shape[:2])
            blocks = np.minimum(-(-wanted // LANES), self._regions.blocks.counts)
            self._regions.run.share(
                descend, costs.size, problems, regions, blocks, starts, costs, most_steps, tolerance
            )
            starts = starts[rows, costs.argsort(axis=1, kind="stable")]
        weights, steps = np.split(starts[:, 0], [2 * timing.points * static.volts.shape[2]], axis=1)
        volts = weights.view(np.complex128) * self._volts(timing)[regions, None]
        steps = steps.reshape(len(regions), timing.points - 1, len(timing.blip_axes))
        return Design(timing, regions, volts.reshape(len(regions), timing.points, -1), steps)

    def _starts(self, timing: Timing, static: Design, count: int) -> Reals:
        """`(regions, count, unknowns)`. Every region has the same random numbers."""
        shims = self._unknowns(static).view(np.complex128)[:, None, None] / timing.points
        random = np.random.default_rng(0)
        scatter = random.normal(size=(count, timing.points, 2 * shims.shape[3])).view(np.complex128)
        scatter *= np.resize(_SPREADS, (count, 1, 1)) * (timing.points > 1)
        size = np.sqrt(np.mean(np.abs(shims) ** 2, axis=3, keepdims=True))
        weights = (shims + scatter * np.exp(1j * np.angle(shims)) * size).reshape(len(shims), count, -1)
        reach = min(timing.wanted_rad_mm / timing.step_rad_mm, 0.6) if timing.points > 1 else 0
        steps = random.uniform(-reach, reach, (count, (timing.points - 1) * len(timing.blip_axes)))
        return np.concatenate([weights.view(np.float64), np.tile(steps, (len(shims), 1, 1))], axis=2)

    def _volts(self, timing: Timing) -> Reals:
        """The peak volts that an unknown of 1 stands for: the target flip where the scaled map is 1."""
        area_s = RASTER_S * float(timing.shape.sum())
        return np.asarray(self.target_rad / (GAMMA_RAD_PER_S_T * area_s * self._tesla_per_volt))

    def _unknowns(self, design: Design) -> Reals:
        count = len(design.regions)
        weights = design.volts.reshape(count, -1) / self._volts(design.timing)[design.regions, None]
        return np.hstack([weights.view(np.float64), design.steps.reshape(count, -1)])

    def _chains(self, timing: Timing, most_segments: NDArray[np.int64] | int) -> Chains:
        """With a rectangle, or on resonance, a sub-pulse turns `M` about one axis: one segment is exact."""
        shape, blocks = timing.shape, self._regions.blocks
        counts = np.where(
            (self._most_b0_rad > 0) & (shape.min() < 1), np.minimum(most_segments, len(shape)), 1
        )
        edges = np.minimum(np.arange(counts.max() + 1) * len(shape) // counts[:, None], len(shape))
        areas = np.diff(np.append(0, shape.cumsum())[edges]) * (self.target_rad[:, None] / shape.sum())
        segments = np.stack([areas, np.diff(edges)], axis=2)
        return Chains(
            blocks.values, self._geometry, blocks.bounds, segments, counts, timing.gaps.astype(float)
        )

    def _problems(self, timing: Timing, budget: Budget) -> Problems:
        segments = np.ceil(self._most_b0_rad * len(timing.shape) / _SEGMENT_RAD).astype(np.int64)
        squares, live = self._volts(timing)[:, None] ** 2, self._regions.live
        return Problems(
            chains=self._chains(timing, segments.clip(3, _MOST_SEGMENTS)),
            target_rad=self.target_rad,
            forms=budget.forms,
            scales=budget.scales * (squares * timing.energy),
            peak_scales=budget.peak_scales * squares,
            live=live,
            curvature_blocks=4 * timing.points * live.shape[1] * self._regions.sparsity,
        )
