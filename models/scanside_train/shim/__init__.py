"""Training of the shim networks."""
