"""Trains and exports the networks that scanside serves."""
