"""Admission, priority, deadlines, drain and metrics, shared by every door that listens."""
