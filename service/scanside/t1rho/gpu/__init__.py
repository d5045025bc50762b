"""The fit on an NVIDIA GPU. All but `choice` need only NumPy, numba and numba-cuda."""
