"""Runs the trained network on part of a stack, and pools the signals there with its weights."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from scanside.errors import SetupError
from scanside.options import describe
from scanside.runtime.networks import load_network
from scanside.runtime.simd.cpu import Floats
from scanside.t1rho.neighbours.blocks import CELL, Box
from scanside.t1rho.neighbours.inputs import MODEL_NAME
from scanside.t1rho.neighbours.pooling import correlation_between, pool

# Sharper than in training, which keeps more of a lesion's contrast for the same noise.
_SHARPER = np.float32(2)


def _with_centre(offsets: tuple[int, ...]) -> tuple[int, ...]:
    if offsets.count(0) != 1:
        raise ValueError("must hold 0 once")
    return offsets


class Serves(BaseModel):
    """What the model's card says of its graph."""

    architecture: Literal["u-net"] = "u-net"
    offsets: Annotated[tuple[int, ...], AfterValidator(_with_centre)]
    """Where a voxel's neighbours lie along each axis of the slice."""
    halo: Annotated[int, Field(ge=CELL, multiple_of=CELL)]
    """No voxel further away than this changes a weight, or is a neighbour."""


class Block(NamedTuple):
    """Some slices' voxels, before pooling and after. Each field is `(slices, x, y)`, or has rows of those."""

    signals: Floats
    components: Floats
    """The signals in σ, on the `signal_basis`."""
    usable: Floats
    """1 for the voxels that may be neighbours, and else 0."""
    means: Floats
    shares: Floats
    """Of the noise's variance that is left in the means."""
    doubts: Floats
    """The share by which a standard error must grow, to allow for blurring and for the choice of weights."""


class Chooser:
    """The network, set up for one fit."""

    def __init__(
        self, correlation: NDArray[np.float64], caution: tuple[float, float], strength: float
    ) -> None:
        """`correlation` is the noise's by distance, `(2, lags)`. A neighbour counts `strength` at most."""
        self.network = load_network(MODEL_NAME)
        try:
            serves = Serves.model_validate(self.network.card.serves)
        except ValidationError as error:
            message = f"Model {MODEL_NAME}: its card is not of this network. {describe(error)}"
            raise SetupError(message) from None
        self.halo, self._offsets = serves.halo, serves.offsets
        self._between, self._strength = correlation_between(self._offsets, correlation), np.float32(strength)
        self._settings = np.array([correlation[:, 1], caution], np.float32)

    def pool(self, block: Block, box: Box) -> None:
        """Writes the block's means, shares and doubts inside the `box`."""
        seen = box.grown(self.halo, block.usable.shape[1:])
        usable = block.usable[:, None, *seen.slices]
        # The network halves the resolution, so it takes even sides.
        even = ((0, 0), (0, 0), *((0, length % 2) for length in usable.shape[2:]))
        correlation, caution = np.repeat(self._settings[:, None], len(usable), axis=1)
        guide, weights, sharpness, doubts = self.network.run(
            "weights",
            signals=np.ascontiguousarray(np.pad(block.components[..., *seen.slices].swapaxes(0, 1), even)),
            usable=np.pad(usable, even),
            correlation=correlation,
            caution=caution,
        )
        block.doubts[:, *box.slices] = doubts[:, 0, *box.within(seen).slices]
        arrays = (
            block.means,
            block.shares,
            block.signals,
            block.usable,
            (guide, weights, _SHARPER * sharpness),
        )
        pool(*arrays, (seen.left, seen.low), box, self._offsets, self._between, self._strength)
