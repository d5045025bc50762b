"""Bytes: a file wherever it lies, folders, archives and text, and results on their way to disk."""
