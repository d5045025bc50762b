"""The voxels that share one shim: which they are, how the solver holds them, and their field's metrics."""
