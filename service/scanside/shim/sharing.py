"""Divides the limits on mean power and SAR among the shims that share a TR.

Each load's limit bounds a sum over the shims. Every shim is given what a known solution of it takes, plus a
part of what is spare. So the shims can be solved apart, and their sum holds whatever each does with it.
"""

import numpy as np

from scanside.ptx.forms import Reals
from scanside.shim.region.regions import Response
from scanside.shim.solve import Solver

_LEANING_ROUNDS = 4
# Of the spare, the part that is spread evenly. A shim that is given nothing of one load could hardly change.
_EVEN_PART = 0.2


def taken(solver: Solver, shims: Response) -> Reals:
    """Returns `(shims, loads)`: the part of each shared limit that each shim takes at the target."""
    return np.asarray(np.maximum(solver.loads(shims) * solver.mean, 0))


def divide(whole: float, held: Reals, wanted: Reals | None = None) -> Reals:
    """Returns `(shims, loads)` shares that sum to `whole`: what each holds, and spare as it is wanted."""
    spare = np.maximum(whole - held.sum(axis=0), 0)
    claims = (0 if wanted is None else np.maximum(wanted - held, 0)) + _EVEN_PART * spare / len(held) + 1e-300
    claims = np.broadcast_to(claims, held.shape)
    return np.asarray(np.maximum(held + spare * (claims / claims.sum(axis=0)), 1e-9 * whole / len(held)))


def leanest(solver: Solver, shims: Response) -> tuple[Response, float]:
    """Lowers the highest usage of any absolute limit by all the shims together, within the ratios.

    Returns the shims, and that usage at the target. The shims do not depend on the target's size, so the
    target that this usage allows can be reached.
    """

    def usage(shims: Response) -> float:
        return float(max(taken(solver, shims).sum(axis=0).max(), (solver.loads(shims) * solver.peak).max()))

    for _ in range(_LEANING_ROUNDS):
        shares = divide(highest := usage(shims), taken(solver, shims))
        factors = np.maximum(solver.peak / highest, solver.mean / shares)
        found, _ = solver.lowest(factors, solver.relative, shims, solver.regions.every, warm=True)
        before, after = ((solver.loads(each) * factors).max(axis=1) for each in (shims, found))
        shims = solver.regions.choose(after < before, found, shims)
    return shims, usage(shims)
