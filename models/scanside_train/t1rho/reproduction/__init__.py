"""The experiments of the HDNLS paper, each writing its tables and figures into one report."""
