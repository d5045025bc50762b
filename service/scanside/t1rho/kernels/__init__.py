"""The per-voxel steps of `program.py`, written in the language of `runtime.simd`."""
