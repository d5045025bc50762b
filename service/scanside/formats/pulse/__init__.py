"""What the pulse job reads and writes beyond a shim's files."""
