"""The networks that propose shims, and what they see of the maps."""
