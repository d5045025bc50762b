"""Whether a Siemens `tfl_rfmap` that a console sends is whole."""

from collections.abc import Sequence

from scanside.errors import IncompleteError
from scanside.formats.dicom.series import Series, check_consecutive
from scanside.jobs.scans import ScanRules, check_stated_slices
from scanside.jobs.shim.options import ShimRequest


class ShimScans(ScanRules[ShimRequest]):
    """A field map is one series."""

    text_parts = ("baseline", "weights")
    shows_warnings = True

    def is_proven(self, scan: Sequence[Series]) -> bool:
        """Numbering starts at 1 and the phases follow all the flip angles, so those state the count."""
        check_stated_slices("b1", scan, self.slices)
        frames = scan[0].frames
        check_consecutive("b1", scan[0], "image", [0, *(frame.instance for frame in frames)])
        phases = sum("phase" in frame.comments for frame in frames)
        if not phases and len(scan[0].places) == 1:  # With more slices, their order shows the two halves.
            raise IncompleteError(
                f"b1: no image of series {scan[0].describe()} is marked as a phase map, so it may have "
                "stopped after its first flip angles. Send the whole series, with its ImageComments."
            )
        return 2 * phases == len(frames)
