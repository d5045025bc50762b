"""The multistart search: many starts screened on few voxels, and the best few refined on all."""
