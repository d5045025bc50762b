"""Readers and writers. Units and axes are settled here."""
