"""T1ρ mapping: arrays in, maps out."""
