"""Parallel transmit: the maps, masks, baseline, SAR matrices and limits that any RF design needs."""
