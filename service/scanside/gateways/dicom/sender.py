"""Stores our images at a destination, with pynetdicom."""

import io
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, MRImageStorage
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.presentation import build_context

from scanside.errors import ScansideError
from scanside.formats.files.outgoing import Encoded
from scanside.gateways.dicom.guard import MOST_PDU_BYTES, Guard, application_entity
from scanside.gateways.site import Destination
from scanside.settings import settings

_CONTEXTS = [build_context(MRImageStorage, kind) for kind in (ExplicitVRLittleEndian, ImplicitVRLittleEndian)]
_STORED = (0x0000, 0xB000, 0xB006, 0xB007)
"""Success, and the warnings with which an image is still kept."""
_DIAGNOSIS_S = 2


class DeliveryError(ScansideError):
    """The destination did not take every image. It may later."""


def deliver(files: Iterable[Encoded], to: Destination, ae_title: str, check: Callable[[], None]) -> None:
    """Returns once every file is acknowledged. `check` is called between files, and may raise."""
    try:
        association, guard = _associate(to, ae_title)
        with ExitStack() as on_failure:
            on_failure.callback(association.abort)
            for index, file in enumerate(files):
                check()
                image = dcmread(io.BytesIO(b"".join(file.chunks)))
                reply = association.is_established and association.send_c_store(image, index % 2**16, 0)
                if not reply:
                    raise ConnectionError(guard.fault)
                if reply.Status not in _STORED:
                    raise ConnectionError(f"it refused an image with status {reply.Status:04X}")
            on_failure.pop_all()
        association.release()
    except OSError as error:
        where = f"{to.ae_title} at {to.host}:{to.port}"
        raise DeliveryError(f"Cannot deliver to {where}: {error.strerror or error}.") from None


def _associate(to: Destination, ae_title: str) -> tuple[Association, Guard]:
    tls, guards = _tls_context(to), list[Guard]()
    association = application_entity(ae_title).associate(
        to.host,
        to.port,
        _CONTEXTS,
        to.ae_title,
        tls_args=(tls, to.host) if tls else None,
        evt_handlers=[(evt.EVT_CONN_OPEN, lambda event: guards.append(Guard(event.assoc, MOST_PDU_BYTES)))],
    )
    if not guards:  # pynetdicom does not say why it could not connect, so the attempt is repeated.
        with socket.create_connection((to.host, to.port), _DIAGNOSIS_S) as connection:
            if tls is not None:
                tls.wrap_socket(connection, server_hostname=to.host).close()
        raise ConnectionError("it did not answer")
    if association.is_rejected:
        raise ConnectionError("it rejected the association. Check both AE titles there")
    if not association.is_established:
        no_context = association.rejected_contexts
        raise ConnectionError("it does not take uncompressed MR images" if no_context else guards[0].fault)
    # On a busy machine, pynetdicom's idle loop can take a quick reply from the sender that waits for it.
    take = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: take(True) if block else (None, None)  # type: ignore[method-assign]
    return association, guards[0]


def _tls_context(to: Destination) -> ssl.SSLContext | None:
    if not to.tls:
        return None
    tls, site = ssl.create_default_context(cafile=to.ca), settings()
    if site.tls_cert is not None:
        tls.load_cert_chain(site.tls_cert, site.tls_key, password="")
    return tls
