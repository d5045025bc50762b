"""The results that come from a service."""

import io
import zipfile

from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded
from scanside.jobs.results import BaseResult
from scanside.jobs.shim_result import ShimResult
from scanside.jobs.t1rho_result import T1rhoResult


class _Remote(BaseResult):
    dicom_zip: bytes | None = None
    """The service's reply, where the request's format was `dicom`."""

    def files(self, format: str) -> list[Encoded]:
        if format != "dicom":
            return super().files(format)
        if self.dicom_zip is None:
            raise InputError('format: only the service can write DICOM. Add format="dicom" to the call.')
        with zipfile.ZipFile(io.BytesIO(self.dicom_zip)) as archive:
            names = archive.namelist()
            if any(name.startswith("/") or ".." in name or "\\" in name or ":" in name for name in names):
                raise InputError("server: sent a file whose name leads out of its folder. Check the address.")
            return [Encoded("application/dicom", name, [archive.read(name)]) for name in names]


class RemoteShimResult(_Remote, ShimResult):
    pass


class RemoteT1rhoResult(_Remote, T1rhoResult):
    pass
