"""RF shimming: arrays in, weights out."""
