"""Divides the limits on mean power and SAR among the shims that share a TR.

Each load's limit bounds a sum over the shims. Every shim is given what a known solution of it takes, plus a
part of what is spare. So the shims can be solved apart, and their sum holds whatever each does with it.
"""

from collections.abc import Sequence

import numpy as np

from scanside.ptx.forms import Reals
from scanside.runtime.run import Run
from scanside.shim.region.region import Response
from scanside.shim.solve import RegionSolver

_LEANING_ROUNDS = 4
# Of the spare, the part that is spread evenly. A shim that is given nothing of one load could hardly change.
_EVEN_PART = 0.2


def taken(solvers: Sequence[RegionSolver], shims: Sequence[Response]) -> Reals:
    """Returns `(shims, loads)`: the part of each shared limit that each shim takes at the target."""
    parts = [solver.loads(shim) * solver.mean for solver, shim in zip(solvers, shims, strict=True)]
    return np.asarray(np.maximum(parts, 0))


def divide(whole: float, held: Reals, wanted: Reals | None = None) -> Reals:
    """Returns `(shims, loads)` shares that sum to `whole`: what each holds, and spare as it is wanted."""
    spare = np.maximum(whole - held.sum(axis=0), 0)
    claims = (0 if wanted is None else np.maximum(wanted - held, 0)) + _EVEN_PART * spare / len(held) + 1e-300
    claims = np.broadcast_to(claims, held.shape)
    return np.asarray(np.maximum(held + spare * (claims / claims.sum(axis=0)), 1e-9 * whole / len(held)))


def leanest(
    solvers: Sequence[RegionSolver], shims: Sequence[Response], run: Run
) -> tuple[list[Response], float]:
    """Lowers the highest usage of any absolute limit by all the shims together, within the ratios.

    Returns the shims, and that usage at the target. The shims do not depend on the target's size, so the
    target that this usage allows can be reached.
    """

    def usage(shims: Sequence[Response]) -> float:
        peaks = (
            (solver.loads(shim) * solver.peak).max() for solver, shim in zip(solvers, shims, strict=True)
        )
        return float(max(taken(solvers, shims).sum(axis=0).max(), *peaks))

    def lower(work: tuple[RegionSolver, Response, Reals]) -> Response:
        solver, shim, factors = work
        found = solver.lowest(factors, solver.relative, shim, seeded=False) or shim
        return min(shim, found, key=lambda each: float((solver.loads(each) * factors).max()))

    for _ in range(_LEANING_ROUNDS):
        shares = divide(highest := usage(shims), taken(solvers, shims))
        factors = [
            np.maximum(each.peak / highest, each.mean / share)
            for each, share in zip(solvers, shares, strict=True)
        ]
        shims = run.map(lower, list(zip(solvers, shims, factors, strict=True)))
    return list(shims), usage(shims)
