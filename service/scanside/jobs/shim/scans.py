"""Whether a Siemens `tfl_rfmap` that a console sends is whole."""

from collections.abc import Sequence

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
        return 2 * sum("phase" in frame.comments for frame in frames) == len(frames)
