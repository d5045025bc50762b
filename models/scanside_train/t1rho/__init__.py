"""Training of the T1ρ networks."""
