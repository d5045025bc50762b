"""The limits in Siemens' `SysDataUser` and `SarDataUser`, and which of the latter's matrices are local SAR.

`ZZ` mixes matrices of many kinds, and the numbers in `ZZtype` mean other things on Terra than on Terra.X. No
public specification gives them: these come from the files, and from the scripts that sites have published.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.siemens_ptx import SAR, SYSTEM, VOLT_LIMITS, stated_values
from scanside.formats.limits import Reading
from scanside.ptx.scanner import MatrixLimit, ScannerLimits
from scanside.settings import settings

Matrices = NDArray[np.complexfloating]

_LOCAL_SAR = ("Local SAR", "W/kg")
_TERRA = {6: _LOCAL_SAR, 8: ("Coil power", "W")}
_TERRA_X = {
    0: ("Global SAR", "W/kg"),
    1: ("Partial-body SAR", "W/kg"),
    5: _LOCAL_SAR,
    9: ("Coil power", "W"),
    10: ("Amplifier power", "W"),
}
_ONLY_ON_TERRA_X = {0, 9, 10}


class SarFile(NamedTuple):
    """A `SarDataUser` whose small arrays have been read."""

    holder: Holder
    types: NDArray[np.float64]
    """Of each matrix."""
    limits: dict[float, float]
    """By type."""

    @classmethod
    def read(cls, holder: Holder, channels: int, reading: Reading) -> "SarFile":
        """Checks that the file is whole, and is for so many channels."""
        shape, count = holder.arrays["vops"].shape, holder.stated["ZZtype"].size
        if (*shape, 1)[:3] != (channels, channels, count) or len(shape) > 3:
            raise InputError(
                f"vops: ZZ has shape {shape}, but there are {channels} channels and {count} entries "
                "in ZZtype. Send this coil's SarDataUser."
            )
        types, limited, most = (
            stated_values(holder, name, reading) for name in ("ZZtype", "VOPTypeLimitID", "VOPTypeLimit")
        )
        if len(limited) != len(most) or not (most >= 0).all():
            raise InputError(
                f"vops: {holder.label} lacks a valid limit for some VOPTypeLimitID. Export it again."
            )
        # As elsewhere in these files, 0 is a limit that is not set. Of a type's limits, the lowest stays.
        stated = sorted(zip(most.tolist(), limited.tolist(), strict=True), reverse=True)
        return cls(holder, types, {kind: limit for limit, kind in stated if limit > 0})

    @property
    def meanings(self) -> dict[int, tuple[str, str]]:
        """The quantity and unit of each type that is understood; none if the system cannot be told."""
        known = set(self.limits or self.types.tolist())
        if known & _ONLY_ON_TERRA_X:
            return _TERRA_X if 5 in known else {}
        return _TERRA if 8 in known or 5 not in known else {}

    def local_sar_types(self, given: Sequence[int] | None) -> Sequence[int]:
        """Returns the `given` types, or else the system's own. Refuses types that the file lacks."""
        types = given or [kind for kind, meaning in self.meanings.items() if meaning == _LOCAL_SAR]
        if not types or not np.isin(types, self.types).all():
            present, counts = np.unique(self.types, return_counts=True)
            choices = ", ".join(
                f"{kind:g} ({count})" for kind, count in zip(present[:20], counts, strict=False)
            )
            cause = (
                f"lacks matrices of type {', '.join(map(str, types[:8]))}"
                if types
                else "fits neither Terra nor Terra.X"
            )
            raise InputError(
                f"vop_type: the file {cause}. "
                f"Its types and their counts are {choices}. Give the one that is local SAR on this scanner."
            )
        return types

    def matrices(self) -> Matrices:
        """Loads all as `(n, channels, channels)`, transposed if the site says that they are meant so."""
        stored = np.moveaxis(np.atleast_3d(self.holder.arrays["vops"].load()), -1, 0)
        return stored.mT if settings().siemens_vops == "transposed" else stored


def read_scanner_limits(
    holders: Sequence[Holder],
    vops: Holder | None,
    vop_type: Sequence[int] | None,
    channels: int,
    reading: Reading,
) -> tuple[int, Callable[[], ScannerLimits]]:
    """Returns how many matrices the limits of these files bound, and the call that loads the limits.

    Every file counts, also one whose default shim or VOPs the request replaces. `vops` holds those in use.
    """
    either_reading = settings().siemens_vops == "both"
    volts = [
        _volts(holder, name, channels, reading)
        for holder in holders
        if holder.kind == SYSTEM
        for name in VOLT_LIMITS
    ]
    gradient, slew = (
        _lowest([each for each in holders if each.kind == SYSTEM], name, reading) for name in ("gmax", "smax")
    )
    files = [SarFile.read(holder, channels, reading) for holder in holders if holder.kind == SAR]
    local_sar, others = None, []
    for file in files:
        limited = [kind for kind in file.limits if kind in file.types]
        if file.holder is not vops:
            file.holder.arrays["vops"].admit("vops", reading)
        elif set(local := file.local_sar_types(vop_type)) <= file.limits.keys():
            local_sar = min(file.limits[kind] for kind in local)
            limited = [kind for kind in limited if kind not in local]
        others.append((file, sorted(limited)))

    def load() -> ScannerLimits:
        limits = []
        for file, kinds in others:
            every = file.matrices() if kinds else None
            for kind in kinds:
                if every is not None and (matrices := every[file.types == kind]).any():
                    if either_reading and matrices.imag.any():
                        matrices = np.concatenate([matrices, matrices.mT])
                    quantity, unit = file.meanings.get(int(kind), (f"Matrices of type {kind:g}", ""))
                    limits.append(MatrixLimit(quantity, unit, file.limits[kind], matrices))
        lowest = np.min([*volts, np.full(channels, np.inf)], axis=0)
        is_siemens = vops is not None and vops.kind == SAR
        return ScannerLimits(
            volts=lowest.tolist() if lowest.min() < np.inf else None,
            local_sar=local_sar,
            others=limits,
            gradient_mt_m=gradient,
            slew_t_m_s=slew,
            either_reading=either_reading and is_siemens,
        )

    return sum(int(np.isin(file.types, kinds).sum()) for file, kinds in others), load


def _volts(holder: Holder, name: str, channels: int, reading: Reading) -> NDArray[np.float64]:
    """Each channel's limit; inf where the file sets none."""
    volts = stated_values(holder, name, reading)
    if len(volts) not in (0, 1, channels) or not (volts >= 0).all():
        raise InputError(
            f"baseline: {holder.label} has a {name} that is not one voltage, or one for each of {channels} "
            "channels. Send this scanner's SysDataUser."
        )
    return np.broadcast_to(np.where(volts > 0, volts, np.inf) if len(volts) else np.inf, channels)


def _lowest(holders: Sequence[Holder], name: str, reading: Reading) -> float | None:
    """Of the limits of that name that are set."""
    stated = (value for holder in holders for value in stated_values(holder, name, reading).tolist())
    return min((value for value in stated if 0 < value < np.inf), default=None)
