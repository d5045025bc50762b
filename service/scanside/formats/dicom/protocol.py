"""The protocol that Siemens writes as text into a private header."""

import re

import numpy as np
from numpy.typing import NDArray

from scanside.formats.dicom.header import Header

_PRIVATE_HEADERS = (0x00291020, 0x00291120, 0x00211019)
_START = b"### ASCCONV BEGIN"


def protocol_value(header: Header, key: str) -> float | None:
    """None where there is no protocol. The protocol leaves out every entry that is 0."""
    text = next((raw for raw in map(header.raw, _PRIVATE_HEADERS) if _START in raw), None)
    if text is None:
        return None
    entry = re.search(rb"\n%s[ \t]*=[ \t]*([-+.\de]+)" % re.escape(key.encode()), text, re.IGNORECASE)
    return float(entry[1]) if entry else 0.0


def default_shim(header: Header, channels: int) -> NDArray[np.complex128] | None:
    """Returns the weights, `(channels,)`, with which a Siemens protocol was run, if it states them."""
    keys = (
        f"sTXSPEC.aTxScaleFactor[{channel}].d{half}" for channel in range(channels) for half in ("Re", "Im")
    )
    weights = np.array([protocol_value(header, key) or 0.0 for key in keys]).view(np.complex128)
    return weights if weights.any() else None
