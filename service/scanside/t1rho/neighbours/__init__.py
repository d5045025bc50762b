"""The spatial penalty of `rnls`: a network weighs each voxel's neighbours, and their mean signal is fitted.

Charging a curve for its weighted distance from several signals is the same as fitting their weighted mean.
So the network never writes a value, and serves any signal model.
"""
