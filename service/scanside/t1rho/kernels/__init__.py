"""Per-voxel programs, and the small compiler that turns them into SIMD kernels.

A program is plain Python about one voxel. It is run once on `tracing.Value`s, which write down each
operation as LLVM IR for as many voxels at a time as the device takes. Called on NumPy arrays, the same
program simply computes.
"""
