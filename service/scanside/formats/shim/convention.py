"""The convention by which this site's scanner takes weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.settings import settings


@dataclass(frozen=True)
class Convention:
    conjugate: bool
    order: tuple[int, ...]
    """For each of the scanner's weights in turn, the index of its channel in the maps."""

    @classmethod
    def of_site(cls, channels: int) -> Convention:
        order = settings().channel_order or range(1, channels + 1)
        if len(order) != channels:
            raise InputError(
                f"b1: has {channels} channels, but this site's SCANSIDE_CHANNEL_ORDER lists {len(order)}. "
                "Send maps of the site's coil, or change that setting."
            )
        return cls(settings().conjugate_weights, tuple(channel - 1 for channel in order))

    @property
    def is_plain(self) -> bool:
        return not self.conjugate and self.order == tuple(range(len(self.order)))

    def weights_in(self, weights: NDArray[Any]) -> NDArray[Any]:
        """From the scanner's convention to the maps'."""
        return (weights.conj() if self.conjugate else weights)[..., np.argsort(self.order)]

    def matrices_in(self, matrices: NDArray[Any]) -> NDArray[Any]:
        """SAR matrices that act on the scanner's weights, made to act on the maps'."""
        return self.weights_in(matrices)[..., np.argsort(self.order), :]

    def polar_out(self, magnitude: Any, phase_deg: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """From the maps' convention to the scanner's. No digit changes, so the limits still hold."""
        phases = np.take(phase_deg, self.order, axis=-1)
        return np.take(magnitude, self.order, axis=-1), 0.0 - phases if self.conjugate else phases
