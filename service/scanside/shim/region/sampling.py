"""How many of a region's voxels stand for all of them, in the screen and in a step's Hessian."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.shim.sqp.cost import sum_gram

_FEWEST_SCREENED = 16
# Of all the blocks; but more than so many per channel would rank the starts no better.
_SCREENED_SHARE, _MOST_SCREENED_PER_CHANNEL = 1 / 32, 32
# A Hessian's work is its blocks times the channels squared. Too few blocks cost more steps than they save.
_CURVATURE_WORK, _CURVATURE_SHARE, _FEWEST_CURVED_PER_CHANNEL = 2**16, 1 / 16, 3


class Sampling(NamedTuple):
    """The voxels that stand for a region. Any run of its blocks from the first is an even sample."""

    screened: NDArray[np.float32]
    """The blocks on which starts are screened."""
    modes: NDArray[np.float64]
    gains: NDArray[np.float64]
    """The eigenvectors and eigenvalues of the live channels' mean `b1ᴴb1` in those."""
    curvature_blocks: int
    """How many blocks a Hessian is summed over."""


def choose_samples(blocks: NDArray[np.float32], live: NDArray[np.bool_], sparsity: int) -> Sampling:
    """Returns a region's samples, `sparsity` times larger where few of its voxels count."""
    channels = len(live)
    share = min(int(_SCREENED_SHARE * len(blocks)), _MOST_SCREENED_PER_CHANNEL * channels * sparsity)
    screened = blocks[: max(max(_FEWEST_SCREENED, channels) * sparsity, share)]
    # Each even row of the real matrix, read as complex, is the conjugate of the complex one's.
    gram = sum_gram(screened)[::2].view(np.complex128).conj() / screened[:, -2].sum()
    gains, modes = np.linalg.eigh(gram * live * live[:, None])
    curved = max(_CURVATURE_WORK // channels**2, _FEWEST_CURVED_PER_CHANNEL * channels) * sparsity
    curved = max(curved, int(_CURVATURE_SHARE * len(blocks)))
    return Sampling(screened, (modes * live[:, None]).view(np.float64), gains, curved)
