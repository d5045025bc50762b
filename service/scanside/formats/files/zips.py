"""Zip archives, read and written as views. Nothing is ever extracted to disk."""

import struct
import zipfile
from collections.abc import Iterable
from typing import Any

from isal import isal_zlib

from scanside.formats.files.deflate import RAW_DEFLATE, inflate
from scanside.formats.files.file import MOST_DEFLATE_RATIO, File, MemoryStream
from scanside.formats.files.outgoing import ChunkStream, Encoded
from scanside.formats.limits import Reading, check_size
from scanside.runtime.run import Run

KIND = "a zip archive"

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LONGEST_ENTRY = 400


def members(archive: File, reading: Reading) -> list[File]:
    """The archive's files. Only its directory is read."""
    if not archive.in_memory:
        check_size(archive.part, "archives would unpack", archive.size)
        reading.memory_bytes += archive.size
    with archive.parsing(KIND):
        view = archive.read()
        stream: Any = MemoryStream(view)
        # ZipFile parses every entry before it tells how many there are; the end record tells first.
        end = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
        total, directory_bytes = end[zipfile._ECD_ENTRIES_TOTAL], end[zipfile._ECD_SIZE]  # type: ignore[attr-defined]
        stated = max(total, directory_bytes // _LONGEST_ENTRY)
        reading.count_files(archive.part, stated)
        listed = zipfile.ZipFile(stream).infolist()
        entries = [entry for entry in listed if entry.file_size or not entry.is_dir()]
        # ZipFile stops without a word at a damaged entry. Old writers let the count wrap around.
        if (len(listed) - total) % 2**16:
            raise archive.damaged(KIND)
        reading.count_files(archive.part, len(entries) - stated)
        return [_member(archive, view, entry, number) for number, entry in enumerate(entries, 1)]


def _member(archive: File, view: memoryview, entry: zipfile.ZipInfo, number: int) -> File:
    stored = entry.compress_type == zipfile.ZIP_STORED
    if entry.flag_bits & 1 or not (stored or entry.compress_type == zipfile.ZIP_DEFLATED):
        raise archive.error("is encrypted, or compressed by a rare method. Make a plain zip of the files.")
    check_size(archive.part, "archives would unpack", entry.file_size)
    signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(view, entry.header_offset)
    start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    packed = view[start : start + entry.compress_size]
    if (
        signature != b"PK\3\4"
        or entry.is_dir()
        or entry.file_size > len(packed) * (1 if stored else MOST_DEFLATE_RATIO)
    ):
        raise archive.damaged(KIND)

    def head(count: int) -> bytes:
        count = min(count, entry.file_size)
        return bytes(packed[:count]) if stored else inflate(packed, count, RAW_DEFLATE)

    def read() -> memoryview:
        content = packed if stored else memoryview(head(entry.file_size))
        if len(content) != entry.file_size or isal_zlib.crc32(content) != entry.CRC:
            raise archive.damaged(KIND)
        return content

    path = entry.filename.replace("\\", "/")
    label = repr(path.rpartition("/")[2][:100]) if archive.paths else f"entry {number}"
    label, name = f"{label} in {archive.label}", f"{archive.name}/{path}"
    return File(archive.part, label, name, entry.file_size, head, read, stored, archive.paths)


def zipped(files: Iterable[Encoded], filename: str, run: Run) -> Encoded:
    """The files in one archive, uncompressed and uncopied, each with its size in front of it."""
    stream = ChunkStream(run)
    with zipfile.ZipFile(stream, "w") as archive:
        for file in files:
            entry = zipfile.ZipInfo(file.filename)
            entry.external_attr, entry.file_size = 0o100644 << 16, file.size
            with archive.open(entry, "w") as member:
                member.writelines(file.chunks)
    return Encoded("application/zip", filename, stream.chunks)
