"""A T1ρ result that came from a service."""

import io
import zipfile

from scanside.errors import InputError
from scanside.formats.sources import Encoded
from scanside.jobs.t1rho_result import T1rhoResult


class RemoteT1rhoResult(T1rhoResult):
    WRITTEN_BY_THE_SERVICE = ("dicom", "csv")

    written: bytes | None = None
    """The service's reply in the request's format, where that is one of those."""

    def _own_files(self, format: str) -> list[Encoded]:
        if self.written is None or format != self.options.format:
            if format == "dicom":
                raise InputError('format: only the service can write DICOM. Add format="dicom" to the call.')
            return super()._own_files(format)
        if format == "csv":
            return [Encoded("text/csv; charset=utf-8", "t1rho.csv", [self.written])]
        with zipfile.ZipFile(io.BytesIO(self.written)) as archive:
            names = archive.namelist()
            if any(name.startswith("/") or ".." in name or "\\" in name or ":" in name for name in names):
                raise InputError("server: sent a file whose name leads out of its folder. Check the address.")
            return [Encoded("application/dicom", name, [archive.read(name)]) for name in names]
