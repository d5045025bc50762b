"""The convention by which this site's scanner takes weights."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scanside.errors import InputError
from scanside.settings import settings


@dataclass(frozen=True)
class Convention:
    """Whether the scanner conjugates weights, and in which order it takes them."""

    conjugate: bool
    order: tuple[int, ...]
    """For each of the scanner's weights in turn, the index of its channel in the maps."""

    @classmethod
    def of_site(cls, channels: int) -> Convention:
        """Returns this site's, for maps of so many channels."""
        order = settings().channel_order or range(1, channels + 1)
        if len(order) != channels:
            raise InputError(
                f"b1: has {channels} channels, but this site's SCANSIDE_CHANNEL_ORDER lists {len(order)}. "
                "Send maps of the site's coil, or change that setting."
            )
        return cls(settings().conjugate_weights, tuple(channel - 1 for channel in order))

    @property
    def is_plain(self) -> bool:
        """Whether the scanner takes weights as the maps do."""
        return not self.conjugate and self.order == tuple(range(len(self.order)))

    def weights_in(self, weights: NDArray[np.number]) -> NDArray[np.number]:
        """Turns weights from the scanner's convention to the maps'."""
        return (weights.conj() if self.conjugate else weights)[..., np.argsort(self.order)]

    def weights_out(self, weights: NDArray[np.number]) -> NDArray[np.number]:
        """Turns weights from the maps' convention to the scanner's."""
        return (weights.conj() if self.conjugate else weights)[..., self.order]

    def reply_out(self, reply: dict[str, Any], weights: Iterable[dict[str, Any]]) -> None:
        """Turns a reply's `channel_power_w`, and these sets of its weights, to the scanner's convention."""
        if self.is_plain:
            return
        for each in weights:
            turned = self.polar_out(each["magnitude"], each["phase_deg"])
            each["magnitude"], each["phase_deg"] = (values.tolist() for values in turned)
        if reply["channel_power_w"]:
            reply["channel_power_w"] = [reply["channel_power_w"][channel] for channel in self.order]

    def matrices_in(self, matrices: NDArray[np.number]) -> NDArray[np.number]:
        """Makes SAR matrices that act on the scanner's weights act on the maps'."""
        return self.weights_in(matrices)[..., np.argsort(self.order), :]

    def polar_out(
        self, magnitude: ArrayLike, phase: ArrayLike
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Turns weights to the scanner's convention. No digit changes, so the limits still hold."""
        phases = np.take(phase, self.order, axis=-1)
        return np.take(magnitude, self.order, axis=-1), 0.0 - phases if self.conjugate else phases
