"""A request's SAR matrices and its scanner's own limits, on their way to the maps' convention."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.convention import Convention
from scanside.formats.shim.sar import read_vops
from scanside.formats.shim.siemens_limits import read_scanner_limits
from scanside.jobs.ptx.options import PtxRequest
from scanside.ptx.scanner import ScannerLimits


class SentLimits:
    """Checks the files' headers when it is made, and loads their matrices later."""

    def __init__(
        self, inputs: RequestFiles, parts: Iterable[str], options: PtxRequest, convention: Convention
    ) -> None:
        self._convention, self._of_scanner = convention, options.vop_convention == "scanner"
        channels = len(convention.order)
        vops = read_vops(inputs, channels, options.vop_axis, options.vop_type)
        whole = inputs.find("global_q", lambda array: array.shape == (channels, channels))
        if whole is not None and whole.array.shape != (channels, channels):
            raise InputError(
                f"global_q: has shape {whole.array.shape}. Send one matrix of {channels}×{channels}."
            )
        self.parts = {name: found.array for name, found in (("vops", vops), ("global_q", whole)) if found}
        if self.parts and not convention.is_plain and options.vop_convention is None:
            raise InputError(
                "vop_convention: this site's scanner conjugates or reorders weights, so the SAR matrices "
                "could act on its weights or on the maps'. Set it to scanner or maps."
            )
        holders = [holder for part in parts if (sent := inputs.sent(part)) for holder in sent.holders]
        others, self._load_limits = read_scanner_limits(
            holders, vops and vops.holder, options.vop_type, channels, inputs.reading
        )
        self.vop_count = vops.array.shape[0] if vops else 0
        self.matrix_count = 2 * (self.vop_count + others)
        """The most that the design will hold, with each read both ways."""

    def matrices(self) -> dict[str, NDArray[np.number]]:
        """Loads `vops` and `global_q`, where the request has them."""
        return {name: self._for_the_maps(array.load()) for name, array in self.parts.items()}

    def of_the_scanner(self) -> ScannerLimits:
        """Loads the limits that the scanner's files state."""
        limits = self._load_limits()
        return replace(
            limits,
            volts=limits.volts and self._convention.weights_in(np.array(limits.volts)).tolist(),
            others=[other._replace(matrices=self._for_the_maps(other.matrices)) for other in limits.others],
        )

    def _for_the_maps(self, matrices: NDArray[np.number]) -> NDArray[np.number]:
        return self._convention.matrices_in(matrices) if self._of_scanner else matrices
