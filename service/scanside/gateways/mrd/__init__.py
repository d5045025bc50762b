"""The MRD server: images stream in over TCP, and T1ρ maps stream back."""

import warnings

with warnings.catch_warnings():  # Importing it would turn on every warning in the process.
    import ismrmrd  # noqa: F401
