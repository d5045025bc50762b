"""Every limit of a request, as a bound on one quadratic form of the weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.forms import form_values, pack
from scanside.ptx.options import LimitOptions

# Covers the order in which someone who checks a limit in float64 adds the terms.
_ROUNDING = 1e-9


class Loads:
    """What weights put on the coil and the subject: total power, each channel's, global SAR, each VOP's."""

    def __init__(
        self, channels: int, vops: NDArray[np.complex128] | None, global_q: NDArray[np.complex128] | None
    ) -> None:
        self.power, self.channels = slice(0, 1), slice(1, channels + 1)
        end = channels + 1 + (global_q is not None)
        self.global_sar, self.local_sar = slice(channels + 1, end), slice(end, None)
        self.has_vops, self.has_global_q = vops is not None, global_q is not None
        self.forms = np.zeros((channels, channels, end + (0 if vops is None else len(vops))))
        diagonal = np.arange(channels)
        self.forms[diagonal, diagonal, 0] = self.forms[diagonal, diagonal, 1 + diagonal] = 1
        for rows, matrices in ((self.global_sar, global_q), (self.local_sar, vops)):
            if matrices is not None:
                pack(matrices, self.forms[:, :, rows])
        self.sizes = np.abs(self.forms[diagonal, diagonal]).mean(axis=0)
        """About what each form gives for weights of unit norm."""

    def of(self, weights: NDArray[np.complex128]) -> NDArray[np.float64]:
        """`(n, forms)` for `(n, channels)` weights."""
        return form_values(self.forms, weights)

    @cached_property
    def assesses_local_sar(self) -> bool:
        """Diagonal VOPs only cap each channel's power."""
        filled = np.argwhere(self.forms[:, :, self.local_sar].any(axis=2))
        return bool((filled[:, 0] != filled[:, 1]).any())

    def rows(self, option: str) -> slice:
        return {
            "max_power_ratio": self.power,
            "max_sar_ratio": self.local_sar,
            "max_power": self.power,
            "max_amplitude": self.channels,
            "max_local_sar": self.local_sar,
            "max_global_sar": self.global_sar,
        }[option]


RELATIVE_OPTIONS = ("max_power_ratio", "max_sar_ratio")
ABSOLUTE_OPTIONS = ("max_power", "max_amplitude", "max_local_sar", "max_global_sar")


def check_needs(options: LimitOptions, loads: Loads) -> None:
    """Refuses a limit or goal that the request's arrays cannot serve, so that none is dropped in silence."""
    # max_sar_ratio applies only where there are VOPs; the reply warns where there are none.
    needs_vops = {
        "max_local_sar": options.max_local_sar not in (None, math.inf),
        "objective": options.objective == "sar-efficiency",
        "tradeoff": options.tradeoff == "sar",
    }
    for option, needed in needs_vops.items():
        if needed and not loads.has_vops:
            raise InputError(
                f"{option}: needs local SAR, and the request has no VOPs. Send vops, or leave it out."
            )
    if options.max_global_sar not in (None, math.inf) and not loads.has_global_q:
        raise InputError("max_global_sar: needs the global SAR matrix. Send global_q, or leave it out.")
    if options.max_amplitude and len(options.max_amplitude) not in (1, len(loads.forms)):
        raise InputError(
            f"max_amplitude: has {len(options.max_amplitude)} values for {len(loads.forms)} channels. "
            "Give one, or one per channel."
        )


@dataclass(frozen=True, eq=False)
class Limits:
    loads: Loads
    baseline: NDArray[np.float64]
    """The loads of the baseline driven to the target over the whole mask."""
    relative: NDArray[np.float64]
    absolute: NDArray[np.float64]
    """Like `relative`: for each form, 1 over the most that it may be as driven; 0 where it is free."""

    @classmethod
    def of(cls, options: LimitOptions, loads: Loads, baseline: NDArray[np.complex128]) -> "Limits":
        reference = loads.of(baseline[None])[0]
        for name, rows in (("vops", loads.local_sar), ("global_q", loads.global_sar)):
            if (
                reference[rows].size
                and not reference[rows].max() > 1e-12 * reference[0] * loads.sizes[rows].max()
            ):
                raise InputError(
                    f"{name}: gives the baseline no SAR, or a negative one. "
                    "Check the sign, and that it is this coil's."
                )
        relative, absolute = np.zeros((2, len(reference)))
        for option in RELATIVE_OPTIONS:
            if (rows := loads.rows(option)) != loads.local_sar or loads.has_vops:
                relative[rows] = 1 / reference[rows].max() / getattr(options, option)
        for option in ABSOLUTE_OPTIONS:
            if (limit := getattr(options, option)) is not None:
                absolute[loads.rows(option)] = (1 / np.array(limit)) ** (
                    2 if option == "max_amplitude" else 1
                )
        return cls(loads, reference, relative, absolute)

    def most_scale(self, weights: NDArray[np.complex128]) -> NDArray[np.float64]:
        """For each row of weights, the largest factor that it may be driven with."""
        usage = (self.loads.of(weights) * np.maximum(self.relative, self.absolute)).max(axis=1)
        with np.errstate(divide="ignore"):
            return np.asarray((1 - _ROUNDING) / np.sqrt(np.maximum(usage, 0)))
