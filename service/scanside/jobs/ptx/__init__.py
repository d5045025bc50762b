"""What the shim and pulse jobs read alike: B1+ maps, masks, the baseline, and limits."""
