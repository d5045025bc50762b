"""A stream up to its close message, which takes as long as the scan does.

Meanwhile it has no place in the queue, and holds only the memory of what has come. Under OpenRecon the exam
keeps only the images that are sent back, so there each goes back as it comes, whatever has gone wrong.
"""

import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import ismrmrd
import numpy as np
from ismrmrd.serialization import ISMRMRDMessageID as Kind
from numpy.typing import NDArray

from scanside.errors import BusyError, InputError, LimitError, StoppedError
from scanside.formats.limits import Reading
from scanside.gateways.mrd.attributes import with_geometry_kept
from scanside.gateways.mrd.messages import PIECE_BYTES, Connection, Image, layout_of, text_of
from scanside.gateways.mrd.requests import Request
from scanside.gateways.site import MrdSite
from scanside.serving.admission import Claim
from scanside.serving.service import Service
from scanside.serving.tickets import refuse_large_upload
from scanside.settings import settings

_MOST_TEXT_BYTES = 2**22
_CONFIG_FILE_BYTES = 1024
_RETRY_S = 0.25

Granted = TypeVar("Granted")


class Reception:
    """Gathers one stream's `request` and `images`, whose memory is counted in `claim`."""

    def __init__(self, link: socket.socket, site: MrdSite, service: Service, claim: Claim) -> None:
        self.connection, self.claim = Connection(link, self._check), claim
        self.request, self.images = Request(), list[Image]()
        self.last_image_at = time.monotonic()
        """On the monotonic clock; until there is one, when the stream began."""
        self.error: Exception | None = None
        """Why there will be no fit."""
        self.has_begun = False
        """Whether an image has begun to come."""
        self.within_image = False
        """Whether an image has been sent back in part, so that no other message can follow."""
        self._site, self._service, self._reading = site, service, Reading()
        self._last_word: Exception | None = None

    @property
    def is_openrecon(self) -> bool:
        """Whether the site file or the stream's config name says so."""
        return self._site.openrecon or self.request.name.lower() == "openrecon"

    def receive(self) -> None:
        """Returns at the close message, or raises the first thing that went wrong."""
        while (kind := self.connection.next_kind()) != Kind.CLOSE:
            if kind == Kind.IMAGE:
                self._image()
            elif kind == Kind.CONFIG_FILE:
                self._text(kind, _CONFIG_FILE_BYTES)
            elif kind in (Kind.CONFIG_TEXT, Kind.HEADER, Kind.TEXT):
                self._text(kind, self.connection.number(4))
            elif kind == Kind.WAVEFORM:
                head = self.connection.header(ismrmrd.WaveformHeader)
                self._read(4 * head.channels * head.number_of_samples, keep=False)
            elif kind == Kind.ACQUISITION:
                self.abandon(
                    InputError("images: the stream holds raw k-space. Send reconstructed MRD images.")
                )
                head = self.connection.header(ismrmrd.AcquisitionHeader)
                floats = head.number_of_samples * (head.trajectory_dimensions + 2 * head.active_channels)
                self._read(4 * floats, keep=False)
            else:
                raise InputError(f"images: the stream holds a message of type {kind}. Send MRD images.")
        self.claim.give_up = None
        with self._deferring():
            self.claim.grow(0)  # It may have been given up at this very moment.
        if self.error is not None:
            raise self.error

    def abandon(self, error: Exception) -> None:
        """Frees the images: there will be no fit. Any thread may call it."""
        self.error = self.error or error
        self.images.clear()

    def hang_up(self, error: Exception) -> None:
        """Ends the stream with that error, even under OpenRecon. Any thread may call it."""
        self._last_word = error

    def patiently(self, ask: Callable[[], Granted]) -> Granted:
        """Asks a busy service again until the stall timeout, since a scanner cannot send a scan twice."""
        until = time.monotonic() + settings().stall_timeout_s
        while True:
            try:
                return ask()
            except BusyError:
                if self.error or self._service.draining.is_set() or time.monotonic() > until:
                    raise
            time.sleep(_RETRY_S)

    def _check(self) -> None:
        self._service.refuse_after_drain()
        if self._service.draining.is_set() and not self.has_begun:
            raise BusyError("The service is shutting down. Send it again.")
        if self._last_word is not None:
            raise self._last_word
        if self.error is not None:
            self.images.clear()
            self.claim.release()
            if not self.is_openrecon:
                raise self.error
        if time.monotonic() > self.last_image_at + self._site.idle_s:
            raise StoppedError(
                f"The stream stalled: no image came for {self._site.idle_s:g} s. Send it again, or raise "
                "idle_s in the site file."
            )

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        """For faults after which the stream can still be followed. `_check` decides whether it is."""
        try:
            yield
        except Exception as error:
            self.abandon(error)

    def _text(self, kind: int, size: int) -> None:
        if (content := self._read(size, keep=self._is_text(size))) is not None:
            with self._deferring():
                self.request.add(kind, text_of(content.tobytes()).partition("\0")[0])

    def _is_text(self, size: int) -> bool:
        if size > _MOST_TEXT_BYTES:
            self.abandon(
                LimitError(f"request: has a text of over {_MOST_TEXT_BYTES:,} bytes. Check the sender.")
            )
        return size <= _MOST_TEXT_BYTES

    def _image(self) -> None:
        self.has_begun = True
        head, echo = self.connection.header(ismrmrd.ImageHeader), self.is_openrecon
        shape, dtype = layout_of(head)
        size, text_size = math.prod(shape) * dtype.itemsize, self.connection.number(8)
        attributes = b""
        if self._is_text(text_size) and (text := self._read(text_size)) is not None:
            attributes, text_size = text.tobytes(), 0
        with self._deferring():
            self._reading.count_files("images", 1)
            refuse_large_upload(self.claim.upload_bytes + size)
            if not size:
                raise InputError("images: an image is empty. Check the sender.")
        if echo:
            self.within_image, marked = True, b"" if text_size else with_geometry_kept(attributes)
            self.connection.begin_image(head, len(marked) + text_size)
            self.connection.write(marked)
        values = self._read(text_size + size, keep=self.error is None, echo=echo)
        self.within_image, self.last_image_at = False, time.monotonic()
        if values is not None:
            self.images.append(Image(head, attributes, values.view(dtype).reshape(shape)))

    def _read(self, size: int, keep: bool = True, echo: bool = False) -> NDArray[np.uint8] | None:
        """Memory is counted piece by piece as it is filled, so that a mere announcement holds none."""
        kept = np.empty(size, np.uint8) if keep else None
        for start in range(0, size, PIECE_BYTES):
            if self.error is not None and size > _MOST_TEXT_BYTES:
                kept = None
            count = min(PIECE_BYTES, size - start)
            piece = np.empty(count, np.uint8) if kept is None else kept[start : start + count]
            self.connection.fill(piece.data)
            if echo:
                self.connection.write(piece.data)
            if kept is not None and self.error is None:
                with self._deferring():
                    refuse_large_upload(self.claim.upload_bytes + count)
                    self.patiently(partial(self.claim.grow, count))
        return kept
