"""Measures a series' noise from a sample of its voxels: its level, its correlation and its floor."""
