"""What a shim reads and writes: B1+ maps, SAR matrices and weights."""
