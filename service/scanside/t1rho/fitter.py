"""Runs the fit's program on tiles, with one request's models, bounds and networks."""

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from scanside.runtime.simd.algebra import Vector
from scanside.runtime.simd.cpu import LANES, Bound, Compiled, Floats, compiled, rows, table, two_registers
from scanside.runtime.simd.tracing import leaves, rebuilt
from scanside.t1rho.kernels.descent import Solution, blank_solution
from scanside.t1rho.kernels.floor import floor_table
from scanside.t1rho.kernels.reporting import air_energy
from scanside.t1rho.kernels.scaling import SCALE_ROWS, SIGMA, normalise
from scanside.t1rho.models import Bounds, SignalModel
from scanside.t1rho.noise_model import UNKNOWN_NOISE, Noise, SigmaMap
from scanside.t1rho.program import Tables, Variant, fit_voxel
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.tiles import Tile

# The kernels' tests run without pydantic and ONNX Runtime.
if TYPE_CHECKING:
    from scanside.t1rho.network import Starter
    from scanside.t1rho.options import T1rhoOptions


def map_names(models: Sequence[SignalModel], *, is_complex: bool, uncertainty: bool) -> tuple[str, ...]:
    """The float32 maps of a fit, the main time first."""
    declared = dict.fromkeys(each.name for model in models for each in model.maps)
    estimates = [*declared, "amplitude", *["phase_deg"] * is_complex]
    return (*estimates, *(f"{name}_se" for name in estimates if uncertainty), "nrmsr")


def fit_kernel(variant: Variant) -> Compiled:
    """`fit_voxel` for the CPU. Near a noise floor, any model's voxels differ in their iteration counts."""
    packed = any(model.packed for model in variant.models)
    # A long iteration at four registers per value spills most of them, and runs a tenth slower.
    lanes = two_registers() if packed else LANES
    return compiled(fit_voxel, lanes, packed or variant.above_floor, variant=variant)


@cache
def _solution_tops(models: tuple[SignalModel, ...], parts: int) -> list[int]:
    """The row at which each model's solution begins, and then the count of rows."""
    return [0, *itertools.accumulate(len(leaves(blank_solution(model, parts))) for model in models)]


class Workspace(NamedTuple):
    """Memory for a tile on each thread, and the programs that fit it there, for a kernel to run."""

    memory: Floats
    """`(threads, rows, voxels)`. The rows are the signals, the scales, the starts and the outputs."""
    programs: Bound
    scales: int
    outputs: int
    """The rows at which those two begin. The kernel fills the signals and `SIGMA`."""


class Fitter:
    """One request's fit. Any thread may use it, and a voxel's result depends on nothing but its own data."""

    def __init__(self, protocol: Protocol, options: "T1rhoOptions", *, is_complex: bool) -> None:
        self.options, self.protocol, self.is_complex = options, protocol, is_complex
        self.models = options.models_for(protocol)
        self.bounds = {model: self._bounds(model) for model in self.models}
        self.starters = [self._starter(model) for model in self.models]
        """Per model, its network, or None for a start in closed form."""
        self.networks = [starter for starter in self.starters if starter]
        self.names = map_names(self.models, is_complex=is_complex, uncertainty=options.uncertainty)
        self.codes = ("model_choice", "status") if len(self.models) > 1 else ("status",)
        self._per_model = tuple(map(self._model_tables, self.models))
        self._tables: dict[tuple[float, int | None], Tables] = {}

    def fit(self, tile: Tile, noise: Noise, pooled: Tile | None = None) -> Floats:
        """`(maps, voxels)`: a row for each of `names`, then of `codes`.

        `noise` is that of the tile's voxels. `pooled` holds the mean signals of their neighbourhoods.
        """
        maps = rows(len(self.names) + len(self.codes), tile.scales.shape[1])
        self._run(maps, tile, noise, pooled, self._starts(pooled or tile), self.variant(noise))
        return maps[:, : tile.count]

    def solve(
        self,
        tile: Tile,
        noise: Noise = UNKNOWN_NOISE,
        *,
        cap: int | None = None,
        starts: Sequence[Vector | None] | None = None,
    ) -> list[Solution]:
        """Each model's least-squares solution, whose numbers are rows as long as the padded tile.

        `cap` replaces the options' iteration cap. `starts` replaces the networks: per model, a row for each
        parameter in the solver's units, or None for the start in closed form.
        """
        found = zip(self.models, self.solution_rows(tile, noise, cap=cap, starts=starts), strict=True)
        return [rebuilt(blank_solution(model, len(tile.parts)), iter(numbers)) for model, numbers in found]

    def solution_rows(
        self, tile: Tile, noise: Noise, *, cap: int | None, starts: Sequence[Vector | None] | None = None
    ) -> list[Floats]:
        """As `solve`, with each solution's numbers as the rows of one array: amplitudes, parameters, ..."""
        tops = _solution_tops(self.models, len(tile.parts))
        found = rows(tops[-1], voxels := tile.scales.shape[1])
        given = (
            self._starts(tile)
            if starts is None
            else [
                () if start is None else np.full((len(model.parameters), voxels), start, np.float32)
                for model, start in zip(self.models, starts, strict=True)
            ]
        )
        self._run(found, tile, noise, None, given, Variant(self.models, (), noise.has_floor, False), cap)
        return [found[top:bottom] for top, bottom in itertools.pairwise(tops)]

    def workspace(self, noise: Noise, voxels: int, threads: int) -> Workspace:
        """For tiles of up to `voxels` voxels, while this fitter lives. The outputs are `fit`'s."""
        heights = [len(self.protocol)] * (1 + self.is_complex) + [len(SCALE_ROWS)]
        heights += [len(model.parameters) for model in self.models] + [len(self.names) + len(self.codes)]
        tops = [0, *itertools.accumulate(heights)]
        memory = rows(threads * tops[-1], voxels).reshape(threads, -1, voxels)
        *blocks, out = (memory[0, top:bottom] for top, bottom in itertools.pairwise(tops))
        parts, (scales, *starts) = tuple(blocks[: 1 + self.is_complex]), blocks[1 + self.is_complex :]
        memory[:, tops[len(parts)] + SIGMA] = math.nan
        programs, given = [compiled(normalise).bound(scales, parts)], []
        for starter, start in zip(self.starters, starts, strict=True):
            given.append(start if starter else ())
            if starter:
                programs.append(starter.program.bound(start, parts[0], starter.tables))
        fit = fit_kernel(self.variant(noise))
        programs.append(fit.bound(out, (scales, parts), (), tuple(given), self.tables(noise)))
        return Workspace(memory, np.concatenate(programs), tops[len(parts)], tops[-2])

    def variant(self, noise: Noise) -> Variant:
        """Which kernel `fit` uses."""
        return Variant(
            self.models,
            (*self.names, *self.codes),
            above_floor=noise.has_floor,
            regularised=self.options.method == "rnls" and noise.is_present,
        )

    def tables(self, noise: Noise, cap: int | None = None) -> Tables:
        """What all voxels share, as `fit_voxel` takes it."""
        if (key := (noise.coils, cap)) not in self._tables:
            coils, options = noise.coils or 1, self.options
            caps = [options.iteration_cap(model) if cap is None else cap for model in self.models]
            settings = table(air_energy(len(self.protocol), coils), options.prior_weight, *caps)
            elapsed_ms = table(*self.protocol.elapsed_ms)
            self._tables[key] = settings, elapsed_ms, table(*floor_table(coils)), self._per_model
        return self._tables[key]

    def _model_tables(self, model: SignalModel) -> tuple[tuple[Floats, ...], Floats]:
        bounds = self.bounds[model]
        low, high = (ends[1:] for ends in model.solver_bounds(bounds))
        columns = tuple(table(*column) for column in model.columns(self.protocol))
        return columns, table(*low, *high, *np.array([*bounds.values()]).T.flat)

    def _run(
        self,
        out: Floats,
        tile: Tile,
        noise: Noise,
        pooled: Tile | None,
        starts: Sequence[Floats | tuple[()]],
        variant: Variant,
        cap: int | None = None,
    ) -> None:
        assert not isinstance(noise.sigma, SigmaMap), "Give the noise at the tile's voxels."
        tile.scales[SIGMA] = math.nan
        if noise.sigma is not None:
            tile.scales[SIGMA, : tile.count] = noise.sigma
        around = (pooled.scales, pooled.parts) if pooled else ()
        fit_kernel(variant)(out, (tile.scales, tile.parts), around, tuple(starts), self.tables(noise, cap))

    def _starts(self, tile: Tile) -> list[Floats | tuple[()]]:
        return [starter(tile.parts[0]) if starter else () for starter in self.starters]

    def _bounds(self, model: SignalModel) -> Bounds:
        """They suit the protocol, unless the last word is that of a network made for fixed bounds."""
        if self.options.method == "dl":
            from scanside.runtime.networks import load_network

            if load_network(f"t1rho-{model.name}").card.serves.get("bounds"):
                return self.options.bounds_for(model)
        return self.options.bounds_for(model, self.protocol)

    def _starter(self, model: SignalModel) -> "Starter | None":
        if self.options.method == "nls" or not model.has_network:
            return None
        from scanside.t1rho.network import starter

        return starter(model, self.protocol.tsl_ms, self.bounds[model], unrefined=self.options.method == "dl")
