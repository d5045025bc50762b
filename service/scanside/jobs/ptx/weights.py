"""A request's weights on their way from the scanner's convention to the maps'."""

import numpy as np
from numpy.typing import NDArray

from scanside.formats.arrays.siemens_ptx import SYSTEM
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.b1 import B1Maps
from scanside.formats.shim.convention import Convention
from scanside.formats.shim.weights import read_weights
from scanside.jobs.ptx.options import PtxRequest

# A default shim is an efficient one. Conjugated or reordered by mistake, it gives far less field.
_CLEARLY_STRONGER = 1.25


class SentWeights:
    """The baseline, and any weights to assess."""

    def __init__(
        self, inputs: RequestFiles, options: PtxRequest, maps: B1Maps, convention: Convention
    ) -> None:
        self._convention, self._warn = convention, inputs.reading.warn
        baseline = read_weights(inputs, "baseline", options.baseline, maps.stack.count)
        weights = read_weights(inputs, "weights", getattr(options, "weights", None), maps.stack.count)
        given = {"baseline": maps.default_shim if baseline is None else baseline, "weights": weights}
        self.parts = {name: rows for name, rows in given.items() if rows is not None}
        holders = [] if options.baseline else (inputs.sent("baseline") or inputs.main).holders
        self._scanners_own = baseline is None or any(holder.kind == SYSTEM for holder in holders)
        by_channel = options.channels_off or any(
            len(set(limits or ())) > 1 for limits in (options.max_amplitude, options.max_channel_power_w)
        )
        if by_channel and list(convention.order) != sorted(convention.order):
            self._warn(
                "channels_off and limits per channel count the maps' channels. The weights are in the "
                "scanner's order, and drive the maps' channels "
                f"{', '.join(str(at + 1) for at in convention.order)}."
            )

    def for_the_maps(self, b1: NDArray[np.number]) -> dict[str, NDArray[np.number]]:
        """Returns the weights by part, in the maps' convention.

        A weak baseline loosens every ratio, so one that the site's convention weakens is named.
        """
        turned = {name: self._convention.weights_in(rows) for name, rows in self.parts.items()}
        if self._convention.is_plain or "baseline" not in turned:
            return turned
        sample = np.nan_to_num(b1[::2, ::2], posinf=0, neginf=0)
        with np.errstate(all="ignore"):  # The design refuses values that are out of range.
            as_given, as_turned = (
                np.abs(sample @ rows["baseline"].T).mean() for rows in (self.parts, turned)
            )
        if as_given > _CLEARLY_STRONGER * as_turned:
            if self._scanners_own:
                turned["baseline"] = self.parts["baseline"]
            self._warn(
                f"Under this site's convention the baseline gives only {as_turned / as_given:.0%} of the "
                f"field that it gives as written{', so it was used as written' * self._scanners_own}. "
                "Check SCANSIDE_CONJUGATE_WEIGHTS and SCANSIDE_CHANNEL_ORDER on a phantom."
            )
        return turned
