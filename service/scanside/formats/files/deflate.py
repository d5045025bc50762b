"""Deflate streams: unpacked within a bound, and packed on every worker."""

import struct
from collections.abc import Sequence

from isal import isal_zlib

from scanside.formats.files.outgoing import Encoded
from scanside.runtime.run import Run

GZIP = 31
"""The `wbits` of a gzip stream."""
RAW_DEFLATE = -15
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_GZIP_BLOCK = 2**19
_EMPTY_LAST_BLOCK = b"\3\0"


def inflate(packed: bytes | memoryview, count: int, wbits: int) -> bytes:
    """At most `count` bytes of a deflate stream, however far it would expand."""
    if count == 0:  # To zlib, 0 means no limit.
        return b""
    return isal_zlib.decompressobj(wbits).decompress(packed[: 2 * count + 4096], count)


def gzipped(file: Encoded) -> Encoded:
    """One gzip stream, from blocks that the workers compress side by side."""

    def deflate(block: memoryview) -> bytes:
        packer = isal_zlib.compressobj(1, wbits=RAW_DEFLATE)
        return packer.compress(block) + packer.flush(isal_zlib.Z_SYNC_FLUSH)

    blocks = Run().map(deflate, list(file.pieces(_GZIP_BLOCK)))
    trailer = struct.pack("<II", checksum(file.chunks), file.size % 2**32)
    return Encoded("application/gzip", file.filename, [_GZIP_HEADER, *blocks, _EMPTY_LAST_BLOCK + trailer])


def checksum(chunks: Sequence[bytes | memoryview]) -> int:
    crc = 0
    for chunk in chunks:
        crc = isal_zlib.crc32(chunk, crc)
    return crc
