"""The files of a result that only the service can write."""

import io
import zipfile

from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded


def dicom_files(reply: bytes | None) -> list[Encoded]:
    """The files in a `dicom` reply, which is None where the call did not ask for one."""
    if reply is None:
        raise InputError('format: only the service can write DICOM. Add format="dicom" to the call.')
    with zipfile.ZipFile(io.BytesIO(reply)) as archive:
        names = archive.namelist()
        if any(name.startswith("/") or ".." in name or "\\" in name or ":" in name for name in names):
            raise InputError("server: sent a file whose name leads out of its folder. Check the address.")
        return [Encoded("application/dicom", name, [archive.read(name)]) for name in names]
