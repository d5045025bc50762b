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
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext

from scanside.runtime.simd.language import Number, read, write
from scanside.runtime.simd.tracing import (
    CACHE_LINE,
    FLAG,
    FLOAT,
    INDEX,
    Column,
    Nest,
    State,
    Step,
    Table,
    Trace,
    Value,
    keep_as_written,
    leaves,
    new_function,
    rebuilt,
)

_STRAGGLING_SHARE = 0.32


def sweep(
    context: BaseContext, trace: Trace, voxels: ir.Value, run: Callable[[Trace, ir.Value], None], packed: bool
) -> None:
    """Emits `run(trace, first voxel)` for each vector of a tile; if `packed`, stage by stage."""
    builder = trace.builder
    each_vector = partial(cgutils.for_range_slice, builder, INDEX(0), voxels, INDEX(trace.lanes))
    if not packed:
        with each_vector() as (voxel, _):
            run(trace, voxel)
        return
    builder.branch(after_entry := builder.append_basic_block())
    builder.position_at_end(after_entry)
    # One block for all results, since malloc would hand several smaller ones back after every tile.
    size = builder.mul(builder.load(bytes_per_voxel := cgutils.alloca_once(builder, INDEX)), voxels)
    block = context.nrt.allocate(builder, builder.add(size, INDEX(CACHE_LINE)))
    gap = builder.and_(builder.neg(builder.ptrtoint(block, INDEX)), INDEX(CACHE_LINE - 1))
    tile = _Tile(voxels, builder.bitcast(builder.gep(block, [gap]), FLOAT.as_pointer()))
    finished = False
    while not finished:
        before = builder.block
        with each_vector() as (voxel, _), suppress(_EndOfPass):
            run(_Pass(builder, trace.lanes, trace.flags, tile=tile, before=before, voxel=voxel), voxel)
            finished = True
    context.nrt.free(builder, block)
    # Only now is it known.
    with builder.goto_entry_block():
        builder.store(INDEX(4 * sum(tile.heights)), bytes_per_voxel)


class _EndOfPass(Exception):
    """The program has reached a new stage, and what follows needs that stage's results."""


@dataclass
class _Tile:
    """What lasts from one pass over the tile to the next."""

    voxels: ir.Value
    results: ir.Value
    """Float32 `(rows, voxels)`: each stage's rows in turn."""
    heights: list[int] = field(default_factory=list)
    """The count of those rows, per stage."""
    functions: dict[Hashable, ir.Function] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _Pass(Trace):
    """A trace that ends at the first stage whose results are not yet stored."""

    tile: _Tile
    before: ir.Block
    """Runs once, ahead of the loop over the tile."""
    voxel: ir.Value
    stages: Iterator[int] = field(default_factory=itertools.count)

    def repeat(
        self, step: Step[State], state: State, data: Nest, wanted: Number, keep: Callable[[State], Nest]
    ) -> Nest:
        tile, builder, stage = self.tile, self.builder, next(self.stages)
        first = builder.gep(tile.results, [builder.mul(INDEX(sum(tile.heights[:stage])), tile.voxels)])
        results = Column(self, first, None, tile.voxels, self.voxel)
        # A vector in memory has a row that is 1 where unfinished, then the state, then the data.
        kept = keep(rebuilt(state, itertools.count(1)))
        if stage < len(tile.heights):
            return read(results, kept)
        tile.heights.append(len(leaves(kept)))
        self._emit_stage(step, state, data, Value(self, self.operand(wanted)), results, leaves(kept))
        raise _EndOfPass

    def _emit_stage(
        self, step: Step[State], state: State, data: Nest, wanted: Value, results: Column, kept: list[int]
    ) -> None:
        builder, lanes, stragglers = self.builder, INDEX(self.lanes), int(_STRAGGLING_SHARE * self.lanes)
        numbers = [leaf for leaf in leaves((state, data)) if not isinstance(leaf, Table | Column)]
        with builder.goto_block(self.before):
            height, arrays = INDEX(1 + len(numbers)), []
            for array in leaves(data):
                if isinstance(array, Table | Column):
                    arrays.append((array, height))
                    height = builder.add(height, array.length) if isinstance(array, Column) else height
            here, queue = (builder.alloca(self.wide(FLOAT), height) for _ in range(2))
            cgutils.memset(builder, queue, builder.mul(height, INDEX(4 * self.lanes)), 0)
            here, queue = (builder.bitcast(each, FLOAT.as_pointer()) for each in (here, queue))
            owners = builder.alloca(INDEX, self.lanes)  # The voxel in each lane of the queue.

        def iterate(memory: ir.Value, leave: ir.Value) -> None:
            arguments = [memory, leave]
            for array, top in arrays:
                copy = builder.gep(memory, [builder.mul(top, lanes)])
                arguments += [array.data if isinstance(array, Table) else copy, array.length]
            builder.call(self._function(step, state, data), arguments)

        with builder.if_then(builder.icmp_signed(">", self.count(wanted), INDEX(0))):
            write(vector := self._vector(here), (wanted.select(1, 0), *numbers))
            for array, top in arrays:
                if isinstance(array, Column):
                    with cgutils.for_range(builder, array.length) as row:
                        vector[builder.add(top, row.index)] = array[row.index]
            iterate(here, INDEX(stragglers))
            write(results, tuple(vector[row] for row in kept))
            self._enqueue(here, queue, height, owners)
        is_last = builder.icmp_signed("==", builder.add(self.voxel, lanes), self.tile.voxels)
        leave, queued = (
            builder.select(is_last, INDEX(0), INDEX(self.lanes - stragglers)),
            self._vector(queue)[0] > 0,
        )
        with builder.if_then(builder.icmp_signed(">", self.count(queued), leave)):
            iterate(queue, leave)
            with self._each_lane(queued & ~(self._vector(queue)[0] > 0)) as lane:
                voxel = builder.load(builder.gep(owners, [lane]))
                result = replace(results, trace=Trace(builder, 1), voxel=voxel)
                write(result, tuple(self._lane(queue, lane)[row] for row in kept))

    def _enqueue(self, here: ir.Value, queue: ir.Value, height: ir.Value, owners: ir.Value) -> None:
        """Copies the unfinished lanes of the vector `here` to free lanes of the queue."""
        builder = self.builder
        taken = cgutils.alloca_once(builder, INDEX)
        builder.store(self.bits(self._vector(queue)[0] > 0), taken)
        with self._each_lane(self._vector(here)[0] > 0) as lane:
            free = builder.cttz(builder.not_(before := builder.load(taken)), FLAG(True))
            builder.store(builder.or_(before, builder.add(before, INDEX(1))), taken)
            builder.store(builder.add(self.voxel, lane), builder.gep(owners, [free]))
            with cgutils.for_range(builder, height) as row:
                self._lane(queue, free)[row.index] = self._lane(here, lane)[row.index]

    @contextmanager
    def _each_lane(self, flag: Value) -> Iterator[ir.Value]:
        """Emits a loop over the lanes in which `flag` is set."""
        builder = self.builder
        left = cgutils.alloca_once(builder, INDEX)
        builder.store(self.bits(flag), left)
        with cgutils.for_range(builder, self.count(flag)):
            bits = builder.load(left)
            builder.store(builder.and_(bits, builder.sub(bits, INDEX(1))), left)
            yield builder.cttz(bits, FLAG(True))
            body = builder.block
        keep_as_written(body.terminator)

    def _function(self, step: Step[State], state: State, data: Nest) -> ir.Function:
        """Iterates a vector in memory until few enough lanes are left. Stages that are alike share it."""
        arrays = [leaf for leaf in leaves(data) if isinstance(leaf, Table | Column)]
        kinds = rebuilt(data, (type(leaf) if leaf in arrays else Value for leaf in leaves(data)))
        key = (step, kinds, rebuilt(state, itertools.repeat(Value)))
        if key in self.tile.functions:
            return self.tile.functions[key]
        kind = ir.FunctionType(ir.VoidType(), [FLOAT.as_pointer(), INDEX] * (1 + len(arrays)))
        trace = Trace(builder := new_function(self.builder.module, kind, "stage"), self.lanes, self.flags)
        function = self.tile.functions[key] = builder.function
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
        return Column(self, memory, None, INDEX(self.lanes), INDEX(0))

    def _lane(self, memory: ir.Value, lane: ir.Value) -> Column:
        return Column(Trace(self.builder, 1), memory, None, INDEX(self.lanes), lane)
