"""What the network is given, for serving and training alike. It is the same for every protocol."""

import numpy as np
from numpy.typing import NDArray

MODEL_NAME = "t1rho-neighbours"
COMPONENTS = 5
"""How many numbers stand for a voxel's signal."""

# As multiples of the longest preparation. The middle ones count twice, since protocols are made for them.
_TIMES = np.concatenate([np.geomspace(0.03, 5, 16), np.geomspace(0.4, 2.5, 16)])
_NEGLIGIBLE = 1e-6


def signal_basis(durations_ms: NDArray[np.float64]) -> NDArray[np.float32]:
    """Returns `(COMPONENTS, images)`: the leading singular vectors of a protocol's exponential decays.

    `durations_ms`, `(preparations, images)`, says how long each kind of preparation acted on each image.
    The rows are orthonormal, so noise keeps its σ. Those that the protocol has too few images for are 0.
    """
    durations, kinds = durations_ms / durations_ms.sum(axis=0).max(), len(durations_ms)
    # All preparations relax alike, or one of them up to twice as fast.
    rates = np.concatenate([np.ones((1, kinds)), 1 + np.diag(np.linspace(1, 0.5, kinds))])
    exponents = (rates @ durations)[:, None] / _TIMES[:, None]
    curves = np.exp(exponents.min(axis=-1, keepdims=True) - exponents).reshape(-1, durations.shape[1])
    curves /= np.linalg.norm(curves, axis=1, keepdims=True)
    _, strengths, vectors = np.linalg.svd(curves, full_matrices=False)
    vectors = vectors[strengths > _NEGLIGIBLE * strengths[0]][:COMPONENTS]
    # A singular vector's sign is arbitrary: the fastest decay is made positive in each.
    vectors *= np.where(vectors @ curves[0] < 0, -1, 1)[:, None]
    return np.pad(vectors, ((0, COMPONENTS - len(vectors)), (0, 0))).astype(np.float32)
