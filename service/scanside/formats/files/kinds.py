"""Names a file that cannot be read, for the error."""

from scanside.formats.files.file import File

_OTHER_KINDS = {
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"II*\0": "a TIFF picture",
    b"\x89HDF": "HDF5 without MATLAB's header, so the order of its axes is unknown",
    b"NRRD": "an NRRD image",
    b"ObjectType": "a MetaImage",
    b"%PDF": "a PDF document",
    b"\x1f\x8b": "gzipped, but not NIfTI",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!": "a RAR archive",
    b"\x80\x04": "a Python pickle, which is never loaded",
    b"\x80\x05": "a Python pickle, which is never loaded",
    b"\x5c\x01\0\0": "an Analyze or two-file NIfTI header",
    b"\x08\0\5\0": "DICOM without its file header",
    b"\x08\0\0\0": "DICOM without its file header",
    b"# Created by Octave": "Octave's text format (save with -v7)",
}


def kind_of(file: File) -> str:
    start = file.head(256)
    if not start:
        return "empty"
    if start.startswith(b"PK"):
        return "an Office document, or a broken zip"
    known = (kind for magic, kind in _OTHER_KINDS.items() if start.startswith(magic))
    return next(
        known, "text" if start.isascii() and b"\0" not in start else "cut short, or of an unknown kind"
    )
