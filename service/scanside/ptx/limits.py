"""Every limit of a request, from its options or its scanner's files, as a bound on some of its loads.

Weights `w` are the peak drive of one band. A pulse of `n` bands peaks at `n |w|`, since the bands come into
phase, and has `n` times the energy. With a TR, the mean of a load `wᴴQw` is summed over all the pulses:

    mean load = Σ bands · wᴴQw · pulses_per_tr · pulse_ms · pulse_power_integral / tr_ms
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.ptx.forms import Reals
from scanside.ptx.loads import Loads
from scanside.ptx.options import PtxOptions
from scanside.ptx.scanner import ScannerLimits
from scanside.ptx.usage import Usage

OHMS = 50
"""A channel's power in watts is its volts squared over this, as in Siemens' own matrices."""
SCANNER = "scanner"
"""What sets a limit that no option does."""

Kind = Literal["ratio", "peak", "mean"]

# Covers the order in which someone who checks a limit in float64 adds the terms.
_ROUNDING = 1e-9


class Bound(NamedTuple):
    """One limit. A `ratio` is over the baseline's load, a `peak` is an amplitude, a `mean` is an energy."""

    kind: Kind
    quantity: str
    set_by: str
    """An option's name, or `SCANNER`."""
    unit: str
    rows: slice
    """Of the loads."""
    limit: float | Sequence[float]
    """In `unit`: one number, or one per row."""
    factor: Reals | float = 1.0
    """Turns a load of one band into `unit`, or for a peak into its square."""


class Played(NamedTuple):
    """The `(pulses, loads)` of some pulses, as each kind of bound counts them."""

    ratio: Reals
    """To be set against the baseline's."""
    peak: Reals
    """The highest at any time."""
    mean: Reals
    """Of the baseline's pulse shape with the same energy."""


class Limits:
    """The bounds on a request's `loads`. `baseline` is the default weights, driven to the target.

    `relative`, `peak` and `mean` hold, for each load of one band, 1 over the most that bounds of that kind
    allow it to be; 0 where it is free. `shared` says whether `mean` bounds the sum over all pulses.
    """

    def __init__(
        self,
        options: PtxOptions,
        loads: Loads,
        baseline: NDArray[np.complex128],
        scanner: ScannerLimits,
        drive_unit: str,
    ) -> None:
        self.loads, self.duty, self.shared = loads, options.duty, options.tr_ms is not None
        self._given = baseline, scanner, drive_unit
        self.baseline = loads.of(baseline[None])[0]
        """The baseline's loads."""
        self.over_baseline = np.zeros_like(self.baseline)
        """Turns each load into a ratio: 1 over the baseline's highest load of the same kind."""
        kinds = [("b1", loads.power), ("b1", loads.channels), *(("vops", rows) for rows in loads.readings)]
        for name, rows in kinds + [("global_q", loads.global_sar)] * loads.has_global_q:
            if (
                not (highest := self.baseline[rows].max())
                > 1e-12 * self.baseline[0] * loads.sizes[rows].max()
            ):
                raise InputError(
                    f"{name}: gives the baseline no SAR, or a negative one. "
                    "Check the sign, and that it is this coil's."
                )
            self.over_baseline[rows] = 1 / highest

        self._in_volts, self._options = drive_unit == "V", options
        self.of_scanner = list(self._scanner_means(scanner))
        """The scanner's bounds on means over time. They are among `bounds` only with a TR."""
        self.bounds = [*self._bounds(options, scanner, drive_unit), *self.of_scanner * self.shared]
        self.relative, self.peak, self.mean = scales = np.zeros((3, len(self.baseline)))
        for kind, _, _, _, rows, limit, factor in self.bounds:
            held = scales[("ratio", "peak", "mean").index(kind), rows]
            np.maximum(held, factor * np.divide(1, limit) ** (2 if kind == "peak" else 1), out=held)

    def _bounds(self, options: PtxOptions, scanner: ScannerLimits, drive_unit: str) -> Iterator[Bound]:
        loads, duty, sar_unit = self.loads, self.duty, "W/kg" if self.shared else ""
        local = "Local SAR" if loads.assesses_local_sar else "VOP"
        ratios = self.over_baseline
        by_option: list[tuple[Kind, str, str, str, slice, Reals | float]] = [
            ("ratio", "Power ratio", "max_power_ratio", "", loads.power, ratios[loads.power]),
            ("ratio", f"{local} ratio", "max_sar_ratio", "", loads.local_sar, ratios[loads.local_sar]),
            ("peak", "Peak amplitude", "max_amplitude", drive_unit, loads.channels, 1.0),
            ("mean", "Power", "max_power", drive_unit and f"{drive_unit}²", loads.power, duty),
            ("mean", "Channel power", "max_channel_power_w", "W", loads.channels, duty / OHMS),
            ("mean", self._local_value, "max_local_sar", sar_unit, loads.local_sar, duty),
            ("mean", "Global SAR", "max_global_sar", sar_unit, loads.global_sar, duty),
        ]
        for kind, quantity, option, unit, rows, factor in by_option:
            if rows.start < rows.stop and (limit := getattr(options, option)) is not None:
                yield Bound(kind, quantity, option, unit, rows, limit, factor)
        if scanner.volts:
            yield Bound("peak", "Peak amplitude", SCANNER, "V", loads.channels, scanner.volts)

    def _scanner_means(self, scanner: ScannerLimits) -> Iterator[Bound]:
        loads = self.loads
        if scanner.local_sar:
            yield Bound(
                "mean", self._local_value, SCANNER, "W/kg", loads.local_sar, scanner.local_sar, self.duty
            )
        for other, rows in zip(scanner.others, loads.others, strict=True):
            yield Bound("mean", other.quantity, SCANNER, other.unit, rows, other.limit, self.duty)

    @property
    def _local_value(self) -> str:
        return "Local SAR" if self.loads.assesses_local_sar else "VOP value"

    def under(self, options: PtxOptions) -> "Limits":
        """Returns the limits of the same request with other options."""
        return Limits(options, self.loads, *self._given)

    def of_shims(self, weights: NDArray[np.complex128], bands: Sequence[int] | NDArray[np.int64]) -> Played:
        """Returns the loads of pulses with these `(n, channels)` weights and so many bands."""
        loads, counts = self.loads.of(weights), np.array(bands)[:, None]
        return Played(loads, loads * counts**2, loads * counts)

    def usage(self, played: Played) -> list[Usage]:
        """Returns how near the pulses come to each bound."""
        table = []
        for kind, quantity, set_by, unit, rows, limit, factor in self.bounds:
            values = np.maximum(getattr(played, kind)[:, rows] * factor, 0) ** (0.5 if kind == "peak" else 1)
            values = values.sum(axis=0) if kind == "mean" and self.shared else values.max(axis=0)
            limits = np.broadcast_to(limit, values.shape)
            nearest = np.lexsort((values, values / limits))[-1]
            most = float(limits[nearest])
            table.append(
                Usage(quantity, set_by, unit, float(values[nearest]), most if most < math.inf else None)
            )
        return table

    def allowed(self, played: Played) -> Reals:
        """Returns, for each pulse, the factor of at most 1 on its drive that brings it within every limit.

        A pulse that breaks a limit by itself is lowered first, and then all alike, if their sum breaks one.
        """
        means = np.maximum(played.mean * self.mean, 0) * (1 + _ROUNDING)
        own = np.maximum(played.ratio * self.relative, played.peak * self.peak) * (1 + _ROUNDING)
        squares = 1 / np.maximum(own, 0 if self.shared else means).max(axis=1, initial=1)
        if self.shared:
            squares /= max((squares @ means).max(), 1)
        return np.asarray(np.sqrt(squares))

    def channel_power_w(self, played: Played) -> Reals | None:
        """Returns each channel's mean power over the TR, or None without one."""
        return played.mean[:, self.loads.channels].sum(axis=0) * (self.duty / OHMS) if self.shared else None

    def shortest_tr_ms(self, played: Played) -> float | None:
        """Returns the least TR that holds the pulses within `of_scanner`; None if that cannot be known."""
        options, summed = self._options, played.mean.sum(axis=0)
        if not (self.of_scanner and self._in_volts and options.rf_ms):
            return None
        continuous = max(float((summed[bound.rows] / bound.limit).max()) for bound in self.of_scanner)
        return max(continuous * options.full_power_ms, len(played.mean) * options.rf_ms)

    def figures(self, played: Played) -> list[dict[str, Any]]:
        """Returns the fields of `LoadMetrics` for each pulse, and last for all together."""
        loads, ratios, means = self.loads, played.ratio * self.over_baseline, played.mean * self.duty

        def highest(of: Reals, rows: slice) -> Reals:
            values: Reals = np.maximum.reduce(of[..., rows], axis=-1, initial=0)
            return values

        def ending(each: Reals, together: float) -> list[float]:
            return [*each.tolist(), float(together)]

        def energy(rows: slice, factor: float = 1.0) -> list[float]:
            each = highest(means, rows) * factor
            return ending(
                each, float(highest(means.sum(axis=0), rows) * factor) if self.shared else each.mean()
            )

        power, channel, sar = (
            highest(ratios, rows) for rows in (loads.power, loads.channels, loads.local_sar)
        )
        amplitude, absent = np.sqrt(highest(played.peak, loads.channels)), [None] * (len(means) + 1)
        columns: dict[str, Sequence[float | None]] = {
            "power_ratio": ending(power, power.mean()),
            "peak_channel_ratio": ending(channel, channel.max()),
            "sar_ratio": ending(sar, sar.mean()) if loads.has_vops else absent,
            "power": energy(loads.power),
            "peak_amplitude": ending(amplitude, amplitude.max()),
            "channel_power_w": energy(loads.channels, 1 / OHMS) if self.shared else absent,
            "local_sar": energy(loads.local_sar) if loads.has_vops else absent,
            "global_sar": energy(loads.global_sar) if loads.has_global_q else absent,
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def default_sar_ratio(options: PtxOptions, scanner: ScannerLimits) -> float:
    """Returns 1, which stands in for a real limit on local SAR; or inf, where there is one and a TR."""
    real = min(options.max_local_sar or math.inf, scanner.local_sar or math.inf)
    return math.inf if options.tr_ms is not None and real < math.inf else 1.0


def check_limits(options: PtxOptions, loads: Loads, pulses: int) -> None:
    """Refuses a limit that the request cannot serve, so that none is dropped in silence.

    `pulses` is how many shims share the TR. `max_sar_ratio` passes with no VOPs; the reply then warns.
    """
    if options.max_local_sar not in (None, math.inf) and not loads.has_vops:
        raise needs_vops("max_local_sar")
    if options.max_global_sar not in (None, math.inf) and not loads.has_global_q:
        raise InputError("max_global_sar: needs the global SAR matrix. Send global_q, or leave it out.")
    for option in ("max_amplitude", "max_channel_power_w"):
        if (count := len(getattr(options, option) or [math.inf])) not in (1, len(loads.forms)):
            raise InputError(
                f"{option}: has {count} values for {len(loads.forms)} channels. Give one, or one per channel."
            )
    if options.tr_ms is not None and pulses * options.rf_ms > options.tr_ms * (1 + _ROUNDING):
        raise InputError(
            f"tr_ms: is {options.tr_ms:g}, but its {pulses * options.pulses_per_tr} pulses last "
            f"{pulses * options.rf_ms:g} ms. Give the time in ms from one excitation of a slice to its next."
        )


def needs_vops(option: str) -> InputError:
    """Returns the error for an option that is about local SAR, in a request with no VOPs."""
    return InputError(f"{option}: needs local SAR, and the request has no VOPs. Send vops, or leave it out.")
