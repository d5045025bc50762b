"""Trains the network that weighs each voxel's neighbours for `rnls`, on simulation alone."""
