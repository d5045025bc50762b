"""The paper's test of a difference between two methods."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

_LEVEL = 0.05
_FEWEST_PAIRS = 3


def paired_test(first: NDArray[np.float64], second: NDArray[np.float64]) -> str:
    """A paired t-test where Kolmogorov-Smirnov takes both samples for normal, else Wilcoxon's test."""
    if len(first) < _FEWEST_PAIRS:
        return "too few samples"
    if all(stats.kstest(stats.zscore(sample), "norm").pvalue >= _LEVEL for sample in (first, second)):
        return f"P = {stats.ttest_rel(first, second).pvalue:.2g} (t-test)"
    return f"P = {stats.wilcoxon(first, second).pvalue:.2g} (Wilcoxon)"
