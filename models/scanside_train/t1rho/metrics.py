"""The paper's measures of error."""

import numpy as np
from numpy.typing import NDArray


def mnad(values: NDArray[np.floating], reference: NDArray[np.floating]) -> float:
    """The median of the absolute difference over the mean of the two, in percent."""
    return float(np.median(200 * np.abs(values - reference) / (values + reference)))


def nrmse(values: NDArray[np.floating], reference: NDArray[np.floating]) -> float:
    """The norm of the difference over the reference's."""
    return float(np.linalg.norm(values - reference) / np.linalg.norm(reference))
