"""Opens what was sent for one part, folders and archives included, and sorts its files by format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

import numpy as np

from scanside.errors import InputError, LimitError
from scanside.formats.arrays import npy
from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import NUMERIC, held
from scanside.formats.files import zips
from scanside.formats.files.deflate import GZIP, inflate
from scanside.formats.files.file import File, disk_file, memory_file
from scanside.formats.files.folders import companions, is_litter, natural_order, opening, walk
from scanside.formats.files.incoming import Parsed, SizedArray, Source, Upload
from scanside.formats.files.kinds import unreadable
from scanside.formats.files.text import read_sidecar
from scanside.formats.limits import Reading
from scanside.volume import spans_space

# Each format's module, imported only for a file of that format, and its test of the first bytes.
_ARRAY_FORMATS: tuple[tuple[str, Callable[[bytes], bool]], ...] = (
    ("npy", lambda start: start.startswith(b"\x93NUMPY")),
    ("nifti", lambda start: start[344:348] == b"n+1\0" or start[4:8] == b"n+2\0"),
    ("matlab_hdf5", lambda start: start[124:128] in (b"\0\2IM", b"\2\0MI")),
    ("matlab", lambda start: start.startswith(b"MATLAB") or start[124:128] == b"\0\1IM"),
)
# Formats with a header of text, whose values may be in a second file. They are opened last, if needed.
_TEXT_HEADER_FORMATS: tuple[tuple[str, Callable[[bytes], bool]], ...] = (
    ("nrrd", lambda start: start.startswith(b"NRRD000")),
    ("metaimage", lambda start: start.startswith((b"ObjectType", b"NDims")) or b"\nObjectType =" in start),
    ("parrec", lambda start: start.startswith(b"# === DATA DESCRIPTION FILE")),
)
_SECOND_FILE_SUFFIXES = (".rec", ".raw", ".zraw", ".raw.gz")
_DATA_SUFFIXES = (".npy", ".npz", ".nii", ".nii.gz", ".mat", ".dcm", ".ima", ".zip")
_SNIFFED_BYTES = 352
_DEEPEST_ARCHIVE = 2
_MOST_ARRAY_FILES = 512


@dataclass
class PartFiles:
    """What was sent for one part, by format."""

    part: str
    holders: list[Holder] = field(default_factory=list)
    dicom: list[File] = field(default_factory=list)
    parrec: list[tuple[File, File | None]] = field(default_factory=list)
    """Each PAR header, and its REC if that came."""
    parsed: list[Parsed] = field(default_factory=list)
    others: list[File] = field(default_factory=list)
    """Text, and strays."""
    ordered_by_name: bool = False
    """Whether some holders came from a folder or archive, where the sender gave them no order."""

    def nothing_usable(self) -> InputError:
        """The error for a part that holds no image or array."""
        remedy = "Send DICOM, PAR/REC, NIfTI, NRRD, MetaImage, .npy, .npz or .mat."
        if not self.others:
            return InputError(f"{self.part}: holds no file that can serve for it. {remedy}")
        rest = ", and no other file can be read either" if self.others[1:] else ""
        return unreadable(self.others[0], remedy, rest)


def gather(part: str, sources: Sequence[Source], reading: Reading, open_all: bool = True) -> PartFiles:
    """Reads the headers of a part's sources. Without `open_all`, the caller runs `open_text_headers`."""
    contents = PartFiles(part)
    reading.count_files(part, len(sources))
    for number, source in enumerate(sources, 1):
        if isinstance(source, Upload):
            label = f"file {number}" if len(sources) > 1 else "the file"
            # A browser sends a folder as `folder/name`; our client numbers files given in order, as `0/name`.
            contents.ordered_by_name |= bool(re.match(r"(?!\d+/)[^/]*/", source.name))
            _add(contents, memory_file(part, label, source.name, source.content), reading)
        elif isinstance(source, Path):
            _add_path(contents, source, reading)
        elif isinstance(source, Parsed):
            reading.count_files(part, len(source.frames) - 1)
            contents.parsed.append(source)
        else:
            label = f"array {number}" if len(sources) > 1 else "the array"
            sized = source if isinstance(source, SizedArray) else SizedArray(source, None)
            contents.holders.append(
                Holder("array", label, {"": held(sized.values)}, nominal_mm=sized.voxel_mm)
            )
    paths = dict.fromkeys(source for source in sources if isinstance(source, Path))
    for beside in dict.fromkeys(found for path in paths for found in companions(path) if found not in paths):
        contents.others.append(disk_file(part, beside, beside.stat().st_size))
    _pair_sidecars(contents, sent_as_pair=len(sources) == 2)
    if open_all:
        open_text_headers(contents, reading)
    return contents


def open_text_headers(contents: PartFiles, reading: Reading) -> None:
    """Reads the NRRD, MetaImage and PAR headers among `contents.others`.

    A second file is known by sharing the header's name, and never by a path that the header holds.
    """
    seconds = {
        file.stem: file for file in contents.others if file.name.lower().endswith(_SECOND_FILE_SUFFIXES)
    }
    for file in list(contents.others):
        with file.parsing("a file"):
            start = file.head(_SNIFFED_BYTES)
        module = next((module for module, is_own in _TEXT_HEADER_FORMATS if is_own(start)), None)
        if module is None:
            continue
        contents.others.remove(file)
        second = seconds.get(file.stem)
        if module == "parrec":
            contents.parrec.append((file, second))
            continue
        _check_room(contents)
        holder = import_module(f"scanside.formats.arrays.{module}").read(file, second, reading)
        contents.holders.append(
            replace(holder, stem=file.stem, paths=file.paths + (second.paths if second else ()))
        )


def _check_room(contents: PartFiles) -> None:
    if len(contents.holders) >= _MOST_ARRAY_FILES:
        raise LimitError(
            f"{contents.part}: has over {_MOST_ARRAY_FILES} files of arrays. Send one scan's files."
        )


def _add_path(contents: PartFiles, path: Path, reading: Reading) -> None:
    with opening(contents.part, path):
        if path.is_dir():
            _add_all(contents, list(walk(contents.part, path, reading)), reading)
        else:
            _add(contents, disk_file(contents.part, path, path.stat().st_size), reading)


def _add_all(contents: PartFiles, files: list[File], reading: Reading, depth: int = 0) -> None:
    before = len(contents.holders)
    contents.ordered_by_name |= (
        sum(file.name.lower().endswith((".nrrd", ".nhdr", ".mha", ".mhd")) for file in files) > 1
    )
    for file in sorted(files, key=lambda file: natural_order(file.name)):
        if not is_litter(file.name):
            _add(contents, file, reading, depth)
    contents.ordered_by_name |= len(contents.holders) > before + 1


def _add(contents: PartFiles, file: File, reading: Reading, depth: int = 0) -> None:
    with file.parsing("a file"):
        start = file.head(_SNIFFED_BYTES)
    if file.name.lower().endswith(_SECOND_FILE_SUFFIXES):  # Bare values may begin with any bytes.
        contents.others.append(file)
    elif start[128:132] == b"DICM":
        contents.dicom.append(file)
    elif start.startswith((b"PK\3\4", b"PK\5\6")):
        _add_archive(contents, file, reading, depth)
    elif module := _array_format(file, start):
        _check_room(contents)
        holder = import_module(f"scanside.formats.arrays.{module}").read(file, reading)
        contents.holders.append(_completed(holder, file))
    elif file.name.lower().endswith(_DATA_SUFFIXES) and not start.startswith(b"\0\5\x16\7"):  # macOS's ._name
        raise unreadable(file, "Export or copy it again.")
    else:
        contents.others.append(file)


def _array_format(file: File, start: bytes) -> str | None:
    if start.startswith(b"\x1f\x8b"):
        with file.parsing("gzip"):
            unpacked = inflate(file.head(8192), _SNIFFED_BYTES, GZIP)
        return "nifti" if dict(_ARRAY_FORMATS)["nifti"](unpacked) else None
    return next((module for module, is_own in _ARRAY_FORMATS if is_own(start)), None)


def _add_archive(contents: PartFiles, file: File, reading: Reading, depth: int) -> None:
    if depth > _DEEPEST_ARCHIVE:
        raise file.error("is an archive inside too many others. Unpack the outer ones.")
    entries = zips.members(file, reading)
    if (
        entries
        and all(entry.name.endswith(".npy") for entry in entries)
        and not file.name.lower().endswith(".zip")
    ):
        contents.holders.append(_completed(npy.read_npz(file, entries), file))
    elif any(entry.name.endswith("/[Content_Types].xml") for entry in entries):
        contents.others.append(file)
    else:
        reading.count_unpacked(file.part, sum(entry.size for entry in entries))
        _add_all(contents, entries, reading, depth + 1)


def _completed(holder: Holder, file: File) -> Holder:
    """With its name, and with the geometry that an .npz or .mat holds as `affine`."""
    holder = replace(holder, stem=file.stem, paths=file.paths)
    stored = holder.arrays.get("affine")
    if stored is None or stored.shape != (4, 4) or stored.dtype.kind not in NUMERIC.removesuffix("c"):
        return holder
    affine = stored.load().astype(np.float64)
    if not spans_space(affine) or affine[3].tolist() != [0, 0, 0, 1]:
        raise file.error("has an affine that places no grid. Save it as NIfTI's 4×4 matrix, or leave it out.")
    arrays = {name: array for name, array in holder.arrays.items() if array is not stored}
    return replace(holder, arrays=arrays, affine=affine, stated_affine=affine)


def _pair_sidecars(contents: PartFiles, sent_as_pair: bool) -> None:
    sidecars = {file.stem: file for file in contents.others if file.name.lower().endswith(".json")}
    images = [index for index, holder in enumerate(contents.holders) if holder.kind == "NIfTI"]
    if not images:
        return
    stems = [contents.holders[index].stem for index in images]
    if sent_as_pair and len(stems) == len(sidecars) == 1:  # Whatever their names.
        sidecars = {stems[0]: sidecars.popitem()[1]}
    if len(set(stems)) < len(stems) and set(stems) & set(sidecars):
        raise InputError(f"{contents.part}: two files with a sidecar have the same name. Give each its own.")
    for index, stem in zip(images, stems, strict=True):
        if file := sidecars.get(stem):
            holder = contents.holders[index]
            contents.holders[index] = replace(
                holder, sidecar=read_sidecar(file), paths=holder.paths + file.paths
            )
