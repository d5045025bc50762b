"""An image on its way in, written to the spool's disk as it comes."""

import io
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta

from scanside.gateways.dicom.spool import DRAFT
from scanside.settings import settings

_MOST_IMAGE_BYTES = 2**30


def most_image_bytes() -> int:
    """The largest image that the node takes."""
    return min(settings().max_upload_bytes, _MOST_IMAGE_BYTES)


class Draft(io.BytesIO):
    """Stands in for the buffer in which pynetdicom gathers a message's data set, and writes a file instead.

    So an image of any size takes no memory. The file names its caller, so that the spool can be resumed.
    """

    def __init__(self, message: DIMSEMessage, association: Association, folder: Path) -> None:
        self._message, self._association, self._folder = message, association, folder
        self._file: IO[bytes] | None = None
        self._size = 0
        self._failure: OSError | None = None
        self.is_discarded = False

    @property
    def uid(self) -> str:
        """The image's SOP Instance UID as its command gives it; empty until then, and for an echo."""
        return str(self._message.command_set.get("AffectedSOPInstanceUID") or "")

    def write(self, piece: bytes) -> int:  # type: ignore[override]
        """Appends a fragment of the data set. A full disk is reported later, by `finish`."""
        self._size += len(piece)
        try:
            if self._failure is None:
                (self._file or self._begin()).write(piece)
        except OSError as error:
            self._failure = error
        return len(piece)

    def tell(self) -> int:
        """The bytes of the data set so far."""
        return self._size

    def finish(self) -> Path:
        """The whole DICOM file. Raises `OSError` if it could not be written."""
        if self._failure or self._file is None or self._size > most_image_bytes():
            raise self._failure or OSError("The image is absent, or too large")
        self._file.close()
        return Path(self._file.name)

    def discard(self) -> None:
        """Deletes the file, unless the spool has taken it."""
        self.is_discarded = True
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            Path(self._file.name).unlink(missing_ok=True)

    def _begin(self) -> IO[bytes]:
        command, contexts = self._message.command_set, self._association.accepted_contexts
        (syntax,) = (c.transfer_syntax[0] for c in contexts if c.context_id == self._message.context_id)
        meta = create_file_meta(
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=syntax,
        )
        meta.SourceApplicationEntityTitle = self._association.requestor.ae_title
        self._file = tempfile.NamedTemporaryFile(suffix=DRAFT, dir=self._folder, delete=False)  # noqa: SIM115
        self._file.write(bytes(128) + b"DICM" + encode_file_meta(meta))
        return self._file
