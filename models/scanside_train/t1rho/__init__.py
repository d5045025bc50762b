"""Trains the T1ρ networks on simulated voxels, and reproduces the HDNLS paper."""
