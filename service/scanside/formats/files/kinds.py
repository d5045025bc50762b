"""Names a file that cannot be read, and says what to send in its place."""

import re

from scanside.errors import InputError
from scanside.formats.files.file import File

_SNIFFED_BYTES = 352
_EXPORT = "Send the scanner's DICOM."
_UNPACK = "Unpack it, and send its files, their folder or a zip."
_AS_NIFTI = "Save it as one .nii or .nii.gz file."
_DICOM_CLASS = rb".{128}DICM.*1\.2\.840\.10008\.5\.1\.4\.1\.1\."
# How each kind starts, what it is, and the remedy.
_KINDS = (
    (
        _DICOM_CLASS + rb"481\.3\0?\x02",
        "an RTSTRUCT, which holds contours and not voxels",
        "Import it with its images into 3D Slicer, and save the segmentation as .seg.nrrd.",
    ),
    (
        _DICOM_CLASS + rb"66\.[47]\0?\x02",
        "a DICOM segmentation",
        "Send it as labels or mask, beside the images.",
    ),
    (rb"\x89PNG", "a PNG picture", _EXPORT),
    (rb"\xff\xd8\xff", "a JPEG picture", _EXPORT),
    (rb"II\*\0|MM\0\*", "a TIFF picture", _EXPORT),
    (rb"%PDF", "a PDF document", _EXPORT),
    (
        rb"\x89HDF",
        "HDF5 without MATLAB's header, so the order of its axes is unknown",
        "Save the array as .npy, or from MATLAB with -v7.",
    ),
    (rb"\x1f\x8b", "gzipped, but not NIfTI", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!", "a RAR archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"PK", "an Office document, or a broken zip", "Save a table as CSV in UTF-8, or make the zip again."),
    (rb"\x80[\x04\x05]", "a Python pickle, which is never loaded", "Save the array with numpy.save."),
    (rb"\x5c\x01\0\0|\0\0\x01\x5c", "an Analyze or two-file NIfTI header", _AS_NIFTI),
    (rb"\x08\0[\0\x05]\0", "DICOM without its file header", "Add the header with dcmtk's dcmconv +F."),
    (rb"# Created by Octave", "Octave's text format", "Save it again with -v7."),
    # A type below 5,000, two sizes, a flag for complex values, the name's length and the name.
    (
        rb"(?:.[\0-\x13]\0\0.{8}[\0\x01]\0{3}[\x02-\x40]\0{3}|\0\0[\0-\x13].{9}\0{3}[\0\x01]\0{3}[\x02-\x40])[A-Za-z]\w*\0",
        "a MATLAB v4 file",
        "Load it, and save it again with -v7.",
    ),
    (rb"\xff\xfe|\xfe\xff|(?:[\t-~]\0){3,}.?\Z|(?:\0[\t-~]){3,}\Z", "UTF-16 text", "Save it as UTF-8."),
)


def unread_kind(file: File, more: str = "") -> InputError | None:
    """The error for a file of a known kind that is not read, or None. `more` is added to the cause."""
    start = file.head(_SNIFFED_BYTES)
    for pattern, kind, remedy in _KINDS:
        if re.match(pattern, start, re.DOTALL):
            return file.error(f"is {kind}{more}. {remedy}")
    return None


def unreadable(file: File, remedy: str, more: str = "") -> InputError:
    """The error for any file that cannot serve. `remedy` is for one of no known kind."""
    start = file.head(_SNIFFED_BYTES)
    kind = "text" if start.isascii() and b"\0" not in start else "cut short, or of an unknown kind"
    return unread_kind(file, more) or file.error(f"is {kind if start else 'empty'}{more}. {remedy}")
