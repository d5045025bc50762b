"""Deflate streams, by ISA-L: unpacked within a bound, and packed as gzip."""

from isal import igzip, isal_zlib

from scanside.formats.files.outgoing import ChunkStream, Encoded
from scanside.runtime.run import Run

GZIP, ZLIB, RAW_DEFLATE = 31, 15, -15
"""The `wbits` of each wrapping of a deflate stream."""


def inflate(packed: bytes | memoryview, count: int, wbits: int) -> bytes:
    """At most `count` bytes of a deflate stream, however far it would expand."""
    if count == 0:  # To zlib, 0 means no limit.
        return b""
    return isal_zlib.decompressobj(wbits).decompress(packed[: 2 * count + 4096], count)


def gzipped(file: Encoded, run: Run) -> Encoded:
    """The file as gzip, with no date, so that the same file gives the same bytes."""
    stream = ChunkStream(run)
    with igzip.IGzipFile(fileobj=stream, mode="wb", compresslevel=1, mtime=0) as packer:  # type: ignore[no-untyped-call]
        packer.writelines(file.pieces())
    return Encoded("application/gzip", file.filename, stream.chunks)
