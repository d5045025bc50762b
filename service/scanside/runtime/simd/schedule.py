"""Runs a program over a tile on the CPU, and packs its slow voxels so that the vectors stay full.

The voxels of a vector share their instructions, so in a `repeat` all of them would wait for the slowest.
Here the tile takes one `repeat`, or stage, at a time. A vector iterates until only a few stragglers are left,
and those move to the free lanes of a second vector, the queue, which iterates whenever it is nearly full.

The program is traced once per stage. Each time, the earlier stages return their stored results, and LLVM
drops whatever the new stage does not need. A voxel gets the same bits in any lane of either vector.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext

from scanside.runtime.simd.language import Number, read, write
from scanside.runtime.simd.tracing import (
    FLOAT,
    INDEX,
    Column,
    Nest,
    State,
    Step,
    Table,
    Trace,
    Value,
    leaves,
    rebuilt,
)

LANES = 32
_STRAGGLERS = 10
_FLOATS, _INDICES = types.CPointer(types.float32), types.CPointer(types.int64)


def sweep(
    context: BaseContext, trace: Trace, voxels: ir.Value, run: Callable[[Trace, ir.Value], None], packed: bool
) -> None:
    """Emits `run(trace, first voxel)` for each vector of a tile; if `packed`, stage by stage."""
    builder, tile = trace.builder, _Tile(context, voxels)
    finished = False
    while not finished:
        tile.entry = builder.block
        with cgutils.for_range_slice(builder, INDEX(0), voxels, INDEX(trace.lanes)) as (voxel, _):
            try:
                run(_Pass(builder, LANES, trace.flags, tile, voxel) if packed else trace, voxel)
                finished = True
            except _EndOfPass:
                pass
    for results in tile.results:
        context.nrt.free(builder, builder.bitcast(results, cgutils.voidptr_t))


class _EndOfPass(Exception):
    """The program has reached a new stage, and what follows needs that stage's results."""


@dataclass
class _Tile:
    """What lasts from one pass over the tile to the next."""

    context: BaseContext
    voxels: ir.Value
    entry: ir.Block = None
    """Runs once, before the current pass."""
    results: list[ir.Value] = field(default_factory=list)
    """Per stage, `(rows, voxels)`."""
    functions: dict[Hashable, ir.Function] = field(default_factory=dict)


@dataclass(frozen=True)
class _Pass(Trace):
    """A trace that ends at the first stage whose results are not yet stored."""

    tile: Any = None
    voxel: ir.Value = None
    stages: Iterator[int] = field(default_factory=itertools.count)

    def repeat(
        self, step: Step[State], state: State, data: Nest, wanted: Number, keep: Callable[[State], Nest]
    ) -> Nest:
        tile, builder = self.tile, self.builder
        # A vector in memory has a row that is 1 where unfinished, then the state, then the data.
        kept = keep(rebuilt(state, itertools.count(1)))
        if (stage := next(self.stages)) < len(tile.results):
            return read(Column(self, tile.results[stage], None, tile.voxels, self.voxel), kept)
        rows = leaves(kept)
        numbers = [leaf for leaf in leaves((state, data)) if not isinstance(leaf, Table | Column)]
        with builder.goto_block(tile.entry):
            height, arrays = INDEX(1 + len(numbers)), []
            for array in leaves(data):
                if isinstance(array, Table | Column):
                    arrays.append((array, height))
                    height = builder.add(height, array.length) if isinstance(array, Column) else height
            here, queue = (builder.alloca(self.wide(FLOAT), height) for _ in range(2))
            cgutils.memset(builder, queue, builder.mul(height, INDEX(4 * LANES)), 0)
            here, queue = (builder.bitcast(each, FLOAT.as_pointer()) for each in (here, queue))
            owners = builder.alloca(INDEX, LANES)
            cgutils.memset(builder, owners, INDEX(8 * LANES), 0xFF)
            size = builder.mul(INDEX(4 * len(rows)), tile.voxels)
            block = tile.context.nrt.allocate_unchecked(builder, size)
            tile.results.append(results := builder.bitcast(block, FLOAT.as_pointer()))
        cgutils.guard_memory_error(tile.context, builder, block)

        def iterate(memory: ir.Value, leave: ir.Value) -> None:
            places = (
                (array.data if isinstance(array, Table) else self._row(memory, top), array.length)
                for array, top in arrays
            )
            builder.call(self._function(step, state, data), [memory, leave, *itertools.chain(*places)])

        vector, wanted = self._vector(here), Value(self, self.operand(wanted))
        with builder.if_then(builder.icmp_signed(">", self.count(wanted), INDEX(0))):
            write(vector, (wanted.select(1, 0), *numbers))
            for array, top in arrays:
                if isinstance(array, Column):
                    with cgutils.for_range(builder, array.length) as row:
                        vector[builder.add(top, row.index)] = array[row.index]
            iterate(here, INDEX(_STRAGGLERS))
            write(Column(self, results, None, tile.voxels, self.voxel), tuple(vector[row] for row in rows))
            signature = types.void(_FLOATS, _FLOATS, _INDICES, types.int64, types.int64)
            tile.context.compile_internal(
                builder, _enqueue, signature, (here, queue, owners, height, self.voxel)
            )
        is_last = builder.icmp_signed("==", builder.add(self.voxel, INDEX(LANES)), tile.voxels)
        iterate(queue, builder.select(is_last, INDEX(0), INDEX(LANES - _STRAGGLERS)))
        signature = types.void(
            _FLOATS, _INDICES, _FLOATS, types.int64, types.UniTuple(types.int64, len(rows))
        )
        arguments = (queue, owners, results, tile.voxels, cgutils.pack_array(builder, [*map(INDEX, rows)]))
        tile.context.compile_internal(builder, _retire, signature, arguments)
        raise _EndOfPass

    def _function(self, step: Step[State], state: State, data: Nest) -> ir.Function:
        """Iterates a vector in memory until few enough lanes are left. Stages that are alike share it."""
        arrays = [leaf for leaf in leaves(data) if isinstance(leaf, Table | Column)]
        kinds = rebuilt(data, (type(leaf) if leaf in arrays else Value for leaf in leaves(data)))
        key = (step, kinds, rebuilt(state, itertools.repeat(Value)))
        if key in self.tile.functions:
            return self.tile.functions[key]
        module, signature = self.builder.module, [FLOAT.as_pointer(), INDEX] * (1 + len(arrays))
        function = ir.Function(
            module, ir.FunctionType(ir.VoidType(), signature), module.get_unique_name("stage")
        )
        function.linkage, self.tile.functions[key] = "internal", function
        function.attributes.add("noinline")
        trace = Trace(builder := ir.IRBuilder(function.append_basic_block()), LANES, self.flags)
        memory, leave, *places = function.args
        vector, row, place = replace(self._vector(memory), trace=trace), itertools.count(1), iter(places)

        def load(kind: type) -> Value | Table | Column:
            if kind is Value:
                return vector[next(row)]
            table = Table(trace, next(place), next(place))
            return table if kind is Table else replace(vector, data=table.data, length=table.length)

        unfinished = vector[0] > 0
        with builder.if_then(builder.icmp_signed(">", trace.count(unfinished), leave)):
            state, data = rebuilt((state, data), map(load, leaves((key[2], kinds))))
            state, unfinished = trace.iterate(step, state, data, unfinished, leave)
            write(vector, (unfinished.select(1, 0), state))
        builder.ret_void()
        return function

    def _vector(self, memory: ir.Value) -> Column:
        return Column(self, memory, None, INDEX(LANES), INDEX(0))

    def _row(self, memory: ir.Value, row: ir.Value) -> ir.Value:
        return self.builder.gep(memory, [self.builder.mul(row, INDEX(LANES))])


def _enqueue(vector: Any, queue: Any, owners: Any, height: int, voxel: int) -> None:
    """Copies the vector's unfinished lanes to free lanes of the queue. `owners` has their voxels, or −1."""
    free = 0
    for lane in range(LANES):
        if vector[lane] > 0:
            while owners[free] >= 0:
                free += 1
            owners[free] = voxel + lane
            for row in range(height):
                queue[row * LANES + free] = vector[row * LANES + lane]


def _retire(queue: Any, owners: Any, results: Any, voxels: int, kept: tuple[int, ...]) -> None:
    """Stores the `kept` rows of the queue's finished lanes, and frees those lanes."""
    for lane in range(LANES):
        if (owners[lane] >= 0) & (queue[lane] == 0):
            for place, row in enumerate(kept):
                results[place * voxels + owners[lane]] = queue[row * LANES + lane]
            owners[lane] = -1
