"""One region's pulse: its search, and its simulation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import Reals
from scanside.ptx.units import GAMMA_RAD_PER_S_T
from scanside.pulse.bloch import Chain, simulate
from scanside.pulse.descent import Problem, descend
from scanside.pulse.timing import RASTER_S, Timing
from scanside.runtime.kernels import empty_aligned
from scanside.runtime.simd.lanes import LANES
from scanside.shim.region.regions import Regions

# Off-resonance may turn `M` so far in one segment of a shaped sub-pulse, while the pulse is optimised.
_SEGMENT_RAD, _MOST_SEGMENTS = 0.5, 16
# Multiplications in one tile, after which a request can be cancelled and another core can help.
_TILE_WORK = 2**23
# How far starts stray from the static shim. Near ones inherit its nulls, which no descent removes.
_SPREADS = (0.4, 2, 5)
_SIMULATED_ROTATIONS = 2**15


class Design(NamedTuple):
    """A pulse before it is sampled."""

    timing: Timing
    volts: NDArray[np.complex128]
    """`(points, channels)`: each sub-pulse's peak."""
    steps: Reals
    """`(points − 1, axes)`: each gap's blips, from −1 to 1."""


class Budget(NamedTuple):
    """A region's limits, for weights in volts."""

    forms: Reals
    scales: Reals
    """For each form, 1 over the most that its sum over all samples may be."""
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


class PulseRegion:
    """One of a shim's regions, with each voxel's `(voxels, 3)` position in RAS mm and off-resonance in Hz.

    The maps times `tesla_per_unit` are in T/V.
    """

    def __init__(
        self,
        regions: Regions,
        index: int,
        positions_mm: Reals,
        b0_hz: Reals,
        target_deg: float,
        tesla_per_unit: float,
    ) -> None:
        voxels, self._run = regions.voxels, regions.run
        own = slice(*voxels.bounds[index : index + 2])
        self.slices, self.weight, self.pattern = (
            regions.slices[index],
            voxels.weight[own],
            voxels.pattern[own],
        )
        self.summed_weight, self.heaviest = voxels.summed_weight[index], voxels.heaviest[index]
        self.target_rad = math.radians(target_deg) * float(voxels.share_of_target[index])
        self.centre_mm = np.asarray(positions_mm.mean(axis=0))
        self._blocks = regions.blocks.values[slice(*regions.blocks.bounds[index : index + 2])]
        self._live, self._sparsity = regions.live[index], int(regions.sparsity[index])
        self._tesla_per_volt = tesla_per_unit * float(regions.unit[index])
        self._order = regions.blocks.voxel_order(index)
        self._offsets_mm = (positions_mm - self.centre_mm).astype(np.float32)[self._order].transpose(0, 2, 1)
        self._b0_rad = (2 * np.pi * RASTER_S * b0_hz).astype(np.float32)[self._order]
        self._most_b0_rad = float(np.abs(self._b0_rad).max())

    def flip_deg(self, design: Design) -> Reals:
        """Returns each voxel's flip angle, by the Bloch equations over exactly the design's samples."""
        chain, x = self._chain(design.timing, len(design.timing.shape)), self._unknowns(design)
        flips = empty_aligned(self._order.shape, np.float32)
        size = _SIMULATED_ROTATIONS // (design.timing.points * len(chain.segments)) or 1
        self._run.map(lambda at: simulate(chain, x, at, flips[at : at + size]), range(0, len(flips), size))
        in_order = np.empty(len(self.weight))
        in_order[self._order] = flips
        return np.degrees(in_order)

    def search(self, timing: Timing, budget: Budget, static: Design) -> Design:
        """Returns the best pulse that is found from seeded starts around the `static` shim.

        Each round descends on more voxels than the one before, from the best of its results.
        """
        rounds = _FOR_A_SLICE if timing.select_mt_m else _FOR_A_VOLUME
        shim = self._unknowns(static).view(np.complex128) / timing.points
        random, count = np.random.default_rng(0), rounds[0].starts if timing.points > 1 else 1
        scatter = random.normal(size=(count, timing.points, 2 * len(shim))).view(np.complex128)
        spread = np.resize(_SPREADS, (count, 1, 1)) * (timing.points > 1)
        weights = shim + spread * scatter * np.exp(1j * np.angle(shim)) * np.sqrt(np.mean(np.abs(shim) ** 2))
        reach = min(timing.wanted_rad_mm / timing.step_rad_mm, 0.6) if timing.points > 1 else 0
        steps = random.uniform(-reach, reach, (count, (timing.points - 1) * len(timing.blip_axes)))
        starts = np.hstack([weights.reshape(count, -1).view(np.float64), steps])

        problem, unknowns = self._problem(timing, budget), starts.shape[1]
        for kept, voxels, most_steps, tolerance in rounds:
            starts = np.ascontiguousarray(starts[:kept])
            blocks = min(-(-voxels * unknowns * self._sparsity // LANES), len(self._order))
            costs, size = (
                np.empty(len(starts)),
                _TILE_WORK // (most_steps * unknowns**2 * (blocks + unknowns // 2)) or 1,
            )

            def descend_tile(at: int) -> None:
                descend(problem, blocks, starts[at : at + size], costs[at : at + size], most_steps, tolerance)  # noqa: B023

            self._run.map(descend_tile, range(0, len(starts), size))
            starts = starts[np.argsort(costs, kind="stable")]
        weights, steps = np.split(starts[0], [2 * timing.points * len(shim)])
        volts = weights.view(np.complex128).reshape(timing.points, -1) * self._volts(timing)
        return Design(timing, volts, steps.reshape(timing.points - 1, len(timing.blip_axes)))

    def _volts(self, timing: Timing) -> float:
        """The peak volts that an unknown of 1 stands for: the target flip where the scaled map is 1."""
        return self.target_rad / (
            GAMMA_RAD_PER_S_T * RASTER_S * self._tesla_per_volt * float(timing.shape.sum())
        )

    def _unknowns(self, design: Design) -> Reals:
        weights = np.ascontiguousarray(design.volts / self._volts(design.timing), np.complex128)
        return np.concatenate([weights.view(np.float64).ravel(), design.steps.ravel()])

    def _chain(self, timing: Timing, most_segments: int) -> Chain:
        """With a rectangle, or on resonance, a sub-pulse turns `M` about one axis: one segment is exact."""
        shape = timing.shape
        count = min(most_segments, len(shape)) if self._most_b0_rad and shape.min() < 1 else 1
        edges = np.arange(count + 1) * len(shape) // count
        areas = np.add.reduceat(shape, edges[:-1]) * (self.target_rad / shape.sum())
        geometry = empty_aligned((len(self._order), 1 + len(timing.blip_axes), LANES), np.float32)
        geometry[:, 0] = self._b0_rad
        np.matmul(
            (timing.step_rad_mm * timing.blip_axes).astype(np.float32), self._offsets_mm, out=geometry[:, 1:]
        )
        return Chain(
            self._blocks, geometry, np.column_stack([areas, np.diff(edges)]), timing.gaps.astype(float)
        )

    def _problem(self, timing: Timing, budget: Budget) -> Problem:
        segments = min(
            max(math.ceil(self._most_b0_rad * len(timing.shape) / _SEGMENT_RAD), 3), _MOST_SEGMENTS
        )
        square, unknowns = self._volts(timing) ** 2, 2 * timing.points * len(self._live)
        return Problem(
            chain=self._chain(timing, segments),
            target_rad=self.target_rad,
            forms=budget.forms,
            scales=budget.scales * (square * timing.energy),
            peak_scales=budget.peak_scales * square,
            live=self._live,
            curvature_blocks=2 * unknowns * self._sparsity,
        )
