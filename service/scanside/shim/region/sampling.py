"""How many of a region's voxels stand for all of them, in the screen and in a step's Hessian."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.shim.region.blocks import Blocks

_FEWEST_SCREENED = 16
# More than so many blocks per channel would rank the starts no better.
_ONE_SCREENED_IN, _MOST_SCREENED_PER_CHANNEL = 32, 32
# A Hessian's work is its blocks times the channels squared. Too few blocks cost more steps than they save.
_CURVATURE_WORK, _ONE_CURVED_IN, _FEWEST_CURVED_PER_CHANNEL = 2**16, 16, 3


class Sampling(NamedTuple):
    """The voxels that stand for each region. Any run of its blocks from the first is an even sample."""

    screened: NDArray[np.int64]
    """On how many blocks its starts are screened."""
    modes: NDArray[np.float64]
    gains: NDArray[np.float64]
    """The eigenvectors and eigenvalues of the live channels' mean `b1ᴴb1` in those."""
    curvature_blocks: NDArray[np.int64]
    """How many blocks a Hessian is summed over."""


def choose_samples(blocks: Blocks, live: NDArray[np.bool_], sparsity: NDArray[np.int64]) -> Sampling:
    """Returns the regions' samples, `sparsity` times larger where few of their voxels count."""
    channels, counts = live.shape[1], blocks.counts
    share = np.minimum(counts // _ONE_SCREENED_IN, _MOST_SCREENED_PER_CHANNEL * channels * sparsity)
    screened = np.minimum(np.maximum(max(_FEWEST_SCREENED, channels) * sparsity, share), counts)
    # Each even row of the real matrix, read as complex, is the conjugate of the complex one's.
    gram = blocks.sample_grams(screened)[:, ::2].view(np.complex128).conj()
    gains, modes = np.linalg.eigh(gram * live[:, None] * live[:, :, None])
    curved = max(_CURVATURE_WORK // channels**2, _FEWEST_CURVED_PER_CHANNEL * channels) * sparsity
    curved = np.maximum(curved, counts // _ONE_CURVED_IN)
    return Sampling(screened, (modes * live[:, :, None]).view(np.float64), gains, curved)
