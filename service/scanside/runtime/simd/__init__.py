"""The vector compiler: the only package that touches LLVM and the internals of numba.

A *program* is plain Python about one voxel. It is run once on `tracing.Value`s, which write down each
operation as LLVM IR for as many voxels at a time as the device takes. Called on NumPy arrays, the same
program simply computes, which is how to debug it.

- `language`, `algebra` and `dual` are what programs are written with.
- `cpu` and `cuda` make kernels of them, and `schedule` keeps the CPU's vectors full.
- `lanes` offers the same `Value` as a number inside ordinary numba kernels, for sums across voxels.
- `pointers` lets such kernels share counters between threads, and read arrays of any type.
"""
