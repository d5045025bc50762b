"""What every network door shares: admission, priority, deadlines, drain, logs and metrics. Knows no HTTP."""
