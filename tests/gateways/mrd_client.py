"""An MRD client on the library's own serialiser."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import ismrmrd
import numpy as np

HEADER = """<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding><encodingLimits>
<slice><minimum>0</minimum><maximum>{}</maximum></slice></encodingLimits></encoding></ismrmrdHeader>"""


def framed(kind, text):
    """The serialiser cannot send any text as a header, or end one in NULs as the reference client does."""
    return struct.pack("<HI", kind, len(text.encode())) + text.encode()


def header(slices, end=""):
    return framed(3, HEADER.format(slices - 1) + end)


def images_of(stack, counter="contrast", voxel_mm=(1.5, 2.0, 4.0), **fields):
    """One per slice and time of `(x, y, z, times)`."""
    plane = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
    plane["field_of_view"] = (stack.shape[0] * voxel_mm[0], stack.shape[1] * voxel_mm[1], voxel_mm[2])
    return [
        ismrmrd.Image.from_array(
            stack[:, :, z, n].T, slice=z, position=(5, -7, voxel_mm[2] * z), **{counter: n} | plane | fields
        )
        for n in range(stack.shape[3])
        for z in range(stack.shape[2])
    ]


class Client:
    """It reads while it sends, as a scanner does. `reply` is the future of `(images, texts)`."""

    def __init__(self, port):
        self._link, self._pool = socket.create_connection(("127.0.0.1", port), 300), ThreadPoolExecutor(1)
        self.reply = self._pool.submit(self._read)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
        self._pool.shutdown()
        self._link.close()

    def send(self, messages):
        """Bytes are sent as they are."""
        with self._link.makefile("wb") as stream:
            for message in messages:
                (
                    stream.write
                    if isinstance(message, bytes)
                    else ismrmrd.ProtocolSerializer(stream).serialize
                )(message)

    def finish(self):
        self.send([struct.pack("<H", 4)])
        return self.reply.result()

    def _read(self):
        with self._link.makefile("rb") as stream:
            reply = list(ismrmrd.ProtocolDeserializer(stream).deserialize())
        texts = [item for item in reply if isinstance(item, str)]
        return [item for item in reply if not isinstance(item, str)], texts


def exchange(port, messages):
    """`(images, texts)` of the reply to a whole stream."""
    with Client(port) as client:
        client.send(messages)
        return client.finish()


def map_named(images, name):
    planes = [image.data[0] for image in images if image.meta.get("SequenceDescriptionAdditional") == name]
    return np.concatenate(planes).T
