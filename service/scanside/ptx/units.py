"""The constants that turn a drive into a field, and a field into a flip angle."""

import math

GAMMA_RAD_PER_S_T = 2 * math.pi * 42.577478e6
"""The proton's gyromagnetic ratio."""
TESLA_PER_UNIT = {"nT/V": 1e-9, "uT/V": 1e-6}
"""For each unit that maps may have, its field in tesla at a drive of 1 V."""
