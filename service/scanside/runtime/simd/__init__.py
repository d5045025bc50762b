"""The vector compiler: the only package that touches LLVM and the internals of numba."""
