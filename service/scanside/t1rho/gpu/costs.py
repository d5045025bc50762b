"""How long a fit takes on a device, from timing it on this machine."""

from collections.abc import Callable
from functools import partial
from timeit import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.tiles import Stack

# Voxels times images: enough to keep sixteen threads busy.
TRIAL_VALUES = 6 * 2**20
_REPEATS = 2


class Cost(NamedTuple):
    """Seconds, for one kernel on one device."""

    per_fit: float
    per_voxel: float
    """Inside the mask or not."""
    per_value: float
    """For each image of each voxel inside the mask."""

    def seconds(self, stack: Stack) -> float:
        """The time that the stack would take."""
        return self.per_fit + self.per_voxel * stack.size + self.per_value * fitted_values(stack)


def fitted_values(stack: Stack) -> int:
    """The voxels inside the mask, times the images."""
    return stack.fitted * int(stack.images.shape[-1])


def measure(fit: Callable[[Stack], object], signals: NDArray[Any]) -> Cost:
    """Times `fit` on `signals`, `(voxels, images)`, then on many copies of them: all masked out, and none."""
    copies = np.tile(signals, (max(TRIAL_VALUES // signals.size, 2), 1))
    stacks = Stack(signals, None), Stack(copies, np.zeros(len(copies), bool)), Stack(copies, None)
    few_s, empty_s, full_s = (min(repeat(partial(fit, stack), number=1, repeat=_REPEATS)) for stack in stacks)
    return Cost(
        few_s, max(empty_s - few_s, 0) / len(copies), max(full_s - max(empty_s, few_s), 0) / copies.size
    )
