"""An MRD client on the library's own serialiser."""

import socket
import struct

import ismrmrd
import numpy as np

HEADER = """<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding><encodingLimits>
<slice><minimum>0</minimum><maximum>{}</maximum></slice></encodingLimits></encoding></ismrmrdHeader>"""


def header(slices, end=""):
    """Framed here, because the serialiser cannot end it in NULs as the widely used Python client does."""
    content = (HEADER.format(slices - 1) + end).encode()
    return struct.pack("<HI", 3, len(content)) + content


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


def exchange(port, messages):
    """`(images, texts)` of the reply. Bytes are sent as they are."""
    with (
        socket.create_connection(("127.0.0.1", port), 120) as connection,
        connection.makefile("rwb") as stream,
    ):
        with ismrmrd.ProtocolSerializer(stream) as out:
            for message in messages:
                (stream.write if isinstance(message, bytes) else out.serialize)(message)
        reply = list(ismrmrd.ProtocolDeserializer(stream).deserialize())
    return [item for item in reply if not isinstance(item, str)], [
        item for item in reply if isinstance(item, str)
    ]


def map_named(images, name):
    planes = [image.data[0] for image in images if image.meta.get("SequenceDescriptionAdditional") == name]
    return np.concatenate(planes).T
