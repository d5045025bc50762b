"""Native decoders, which a damaged file can crash or hang, and the child processes that they run in."""
