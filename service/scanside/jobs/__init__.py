"""Read, solve, write: the one path that every door calls."""
