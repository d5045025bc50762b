"""What weights put on the coil and the subject, as quadratic forms of the weights."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scanside.ptx.forms import form_values, pack

Matrices = NDArray[np.complex128]
"""`(n, channels, channels)`"""


class Loads:
    """One list of forms `wᴴQw`, with a slice of it for each kind of load.

    `power` is `‖w‖²`, `channels` each `|wᵢ|²`, `global_sar` and `local_sar` those of the matrices given, and
    `others` those of each further set. `readings` splits `local_sar` into the VOPs as given and, with
    `either_reading`, their transposes.
    """

    def __init__(
        self,
        channels: int,
        vops: Matrices | None = None,
        global_q: Matrices | None = None,
        others: Sequence[Matrices] = (),
        either_reading: bool = False,
    ) -> None:
        self.has_vops, self.has_global_q = vops is not None, global_q is not None
        empty = np.empty((0, channels, channels), np.complex128)
        readings = [] if vops is None else [vops, vops.mT] if either_reading and vops.imag.any() else [vops]
        sets = [empty if global_q is None else global_q, *others, *readings]
        ends = np.cumsum([0, 1, channels, *map(len, sets)]).tolist()
        self.power, self.channels, *rows = map(slice, ends, ends[1:])
        self.global_sar, self.others = rows[0], rows[1 : 1 + len(others)]
        self.readings = rows[1 + len(others) :]
        self.local_sar = slice(rows[len(others)].stop, ends[-1])

        self.forms = np.zeros((channels, channels, ends[-1]))
        diagonal = np.arange(channels)
        self.forms[diagonal, diagonal, 0] = self.forms[diagonal, diagonal, 1 + diagonal] = 1
        for span, matrices in zip(rows, sets, strict=True):
            if len(matrices):
                pack(matrices, self.forms[:, :, span])
        self.sizes = np.abs(self.forms[diagonal, diagonal]).mean(axis=0)
        """About what each form gives for weights of unit norm."""

    def of(self, weights: NDArray[np.complex128]) -> NDArray[np.float64]:
        """Returns the `(n, forms)` loads of `(n, channels)` weights."""
        return form_values(self.forms, weights)

    @cached_property
    def assesses_local_sar(self) -> bool:
        """False with no VOPs, and with diagonal ones, which only cap each channel's power."""
        filled = np.argwhere(self.forms[:, :, self.local_sar].any(axis=2))
        return bool((filled[:, 0] != filled[:, 1]).any())
