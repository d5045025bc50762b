"""Simulated B1+ maps, from a field solver on random bodies in random coils."""
