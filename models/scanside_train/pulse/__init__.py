"""Pulses for a whole cohort. They need no network."""
