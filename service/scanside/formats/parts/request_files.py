"""Finds each part of a request: sent on its own, or held by the main part's files under its name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from scanside.errors import InputError
from scanside.formats.arrays import siemens_ptx
from scanside.formats.arrays.holder import Holder
from scanside.formats.arrays.lazy import NUMERIC, LazyArray
from scanside.formats.files.file import File
from scanside.formats.files.incoming import Source
from scanside.formats.files.text import SOFTWARE, SOFTWARE_KEY, read_text
from scanside.formats.limits import Reading
from scanside.formats.parts.gathering import PartFiles, gather, open_text_headers
from scanside.options import quoted

if TYPE_CHECKING:
    from scanside.formats.dicom.frames import Frame
    from scanside.formats.parts.series_choice import Exam
    from scanside.formats.t1rho.times import TimeTag

Fits = Callable[[LazyArray], bool]

_PART_SUFFIX = r"\.(txt|csv|(seg\.)?nrrd|nhdr|mha|mhd|z?raw|raw\.gz)"
_ALIASES = {"vop": "vops"}
# A variable of this name is as likely to be something else, and would turn a design into an assessment.
_NEVER_IMPLIED = "weights"


class Found(NamedTuple):
    """An array, and the file that holds it."""

    holder: Holder
    array: LazyArray


class RequestFiles:
    """The files of one request, with their headers read. A job asks it for each part in turn."""

    def __init__(
        self, sent: Mapping[str, Sequence[Source]], parts: Iterable[str], variables: Mapping[str, str] | None
    ) -> None:
        """The first of `parts` is the main one."""
        self.reading = Reading()
        self._main_part, *self._other_parts = self._parts = list(parts)
        self._variables = variables or {}
        for part in self._variables.keys() - set(self._parts):
            raise InputError(f"variables: {quoted(part)} is not a part. Use {', '.join(self._parts)}.")
        self._contents = {
            part: gather(part, sources, self.reading, part != self._main_part)
            for part, sources in sent.items()
            if sources
        }
        for contents in self._contents.values():
            contents.holders = [siemens_ptx.translated(holder, contents.part) for holder in contents.holders]
        self.main = self._contents[self._main_part]
        self._split_off_named_files()
        # Beside images of the usual formats, an NRRD or a MetaImage is most likely someone's labels.
        if not self.main.dicom and all(map(self._is_companion, self.main.holders)):
            open_text_headers(self.main, self.reading)
        # An earlier result or a segmentation may have been saved beside its images.
        measured = [
            holder
            for holder in self.main.holders
            if holder.sidecar.get(SOFTWARE_KEY) != SOFTWARE and not holder.is_segmentation
        ]
        self.main.holders = measured or self.main.holders
        self.exam: Exam | None = None
        """The patient and visit of the main part, once `frames` has found some."""

    def sent(self, part: str) -> PartFiles | None:
        """The files that came for a part, on their own or under its name."""
        return self._contents.get(part)

    def sent_text(self, part: str) -> str | None:
        """Where the part is one file, and holds no array."""
        contents = self.sent(part)
        if contents is None or contents.holders or len(contents.others) != 1:
            return None
        self.reading.paths.update(contents.others[0].paths)
        return read_text(contents.others[0])

    def frames(self, tag: TimeTag | None = None) -> list[Frame]:
        """The main part's DICOM or PAR/REC images. Where there are some, its other images are strays."""
        if self.main.parsed:
            return [frame for source in self.main.parsed for frame in source.frames]
        others = [holder for holder in self.main.holders if not self._is_companion(holder)]
        frames = frames_in(self.main, tag, self.reading, required=not others)
        self.exam = frames[0].facts.exam if frames else None
        if frames and others:
            # One may be an earlier result, whose `mask` must not pass for this request's.
            self.main.holders = [holder for holder in self.main.holders if holder not in others]
            rest = (
                f"{len(others)} files of other formats were" if others[1:] else "a file of another format was"
            )
            self.reading.warn(f"The DICOM images were read, and {rest} not.")
        return frames

    def main_arrays(self, fits: Fits) -> list[Found]:
        """One array from each of the main part's files, but for those that hold only other parts."""
        holders = [holder for holder in self.main.holders if not self._is_companion(holder)]
        if not self.main.holders:
            raise self.main.nothing_usable()
        if self.main.holders[0].is_segmentation:
            raise InputError(
                f"{self._main_part}: is a segmentation. Send it as labels or mask, beside the images."
            )
        return [self._choose(self._main_part, holder, fits) for holder in holders or self.main.holders[:1]]

    def find(self, part: str, fits: Fits) -> Found | None:
        """The one array of a part other than the main one."""
        contents = self.sent(part)
        if contents is None:
            holders = [holder for holder in self.main.holders if self.named(part, holder)]
            if not holders and part in self._variables:
                raise InputError(
                    f"variables: no file holds {quoted(self._variables[part])}. "
                    f"Check the name, or send {part} as a file."
                )
            if not holders or (part == _NEVER_IMPLIED and part not in self._variables):
                return None
        elif not contents.holders:
            raise contents.nothing_usable()
        else:
            holders = contents.holders
        if len(holders) > 1:
            raise InputError(f"{part}: {len(holders)} files hold one. Send a single file as {part}.")
        return self._choose(part, holders[0], fits)

    def named(self, part: str, holder: Holder) -> LazyArray | None:
        """The array that the request or its own name assigns to `part`."""
        if part in self._variables:
            return holder.arrays.get(self._variables[part])
        if part in holder.arrays:
            return holder.arrays[part]
        # A single number of that name, such as `options.mask`, is a setting of some other program.
        claimed = [
            name
            for name, array in holder.arrays.items()
            if self._owner(name) == part and (array.size > 1 or "." not in name)
        ]
        if claimed[1:] and part != _NEVER_IMPLIED and (part == self._main_part or not self.sent(part)):
            raise InputError(
                f"{part}: {holder.label} holds {quoted(claimed[0])} and {quoted(claimed[1])}. "
                f"Name the right one with the option variables, as {part}=NAME."
            )
        return holder.arrays[claimed[0]] if len(claimed) == 1 else None

    def _choose(self, part: str, holder: Holder, fits: Fits) -> Found:
        if not holder.arrays:
            raise InputError(
                f"{part}: {holder.label} holds no numeric array. Save one, and not a cell array or a table."
            )
        array = self.named(part, holder)
        if array is None and part not in self._variables:
            free = [array for name, array in holder.arrays.items() if self._owner(name) in (None, part)]
            fitting = [array for array in free if array.dtype.kind in NUMERIC and fits(array)]
            # A file's only array is taken even if it does not fit, so that the error says why.
            is_only = len(holder.arrays) == 1 or holder.is_segmentation
            candidates = list(holder.arrays.values())[:1] if is_only else fitting
            array = candidates[0] if len(candidates) == 1 else None
        if array is None:
            cause = (
                "no variable of the name given" if part in self._variables else "no single variable that fits"
            )
            raise InputError(
                f"{part}: {holder.label} has {cause}. It holds {holder.listing()}. "
                f"Name the right one with the option variables, as {part}=NAME."
            )
        self.reading.paths.update(holder.paths)
        return Found(holder, array.admit(part, self.reading))

    def _owner(self, variable: str) -> str | None:
        chosen = next((part for part, name in self._variables.items() if name == variable), None)
        field = variable.rpartition(".")[2].lower()
        name = _ALIASES.get(field, field)
        return chosen or (name if name in self._parts else None)

    def _is_companion(self, holder: Holder) -> bool:
        return bool(holder.arrays) and all(self._owner(name) in self._other_parts for name in holder.arrays)

    def _split_off_named_files(self) -> None:
        """Beside the images, a file called `mask.nii.gz` or `tsl_ms.txt` is that part."""
        main = self.main
        if len(main.holders) + len(main.dicom) + len(main.others) < 2:
            return
        for part in self._other_parts:
            holders = [holder for holder in main.holders if _base_name(holder.stem) == part]
            dicom = [file for file in main.dicom if _base_name(file.name) == f"{part}.dcm"]
            others = [
                file for file in main.others if re.fullmatch(part + _PART_SUFFIX, _base_name(file.name))
            ]
            if holders or dicom or others:
                main.holders = [holder for holder in main.holders if holder not in holders]
                main.dicom = [file for file in main.dicom if file not in dicom]
                main.others = [file for file in main.others if file not in others]
                if part != _NEVER_IMPLIED and part not in self._contents:
                    self._contents[part] = PartFiles(
                        part, holders, _of(part, dicom), others=_of(part, others)
                    )
                    if not holders:
                        open_text_headers(self._contents[part], self.reading)


def frames_in(
    contents: PartFiles, tag: TimeTag | None, reading: Reading, required: bool = True
) -> list[Frame]:
    """A part's MR images in DICOM or else PAR/REC. With `required`, such files without any are an error."""
    if contents.dicom:
        from scanside.formats.dicom.frames import read_frames

        return read_frames(contents.dicom, tag, reading, required)
    if not contents.parrec:
        return []
    from scanside.formats.dicom import parrec

    frames = [frame for pair in contents.parrec for frame in parrec.read_frames(*pair, tag, reading)]
    if required and not frames:
        raise InputError(
            f"{contents.part}: the PAR/REC files hold only surveys or maps. Send the scan's own images."
        )
    return frames


def refuse_option(name: str, value: object, kind: str) -> None:
    """An option that would have no effect is refused, so that nobody relies on it."""
    if value is not None:
        raise InputError(f"{name}: does not apply to {kind}. Leave it out.")


def _of(part: str, files: list[File]) -> list[File]:
    return [replace(file, part=part) for file in files]


def _base_name(name: str) -> str:
    return name.rpartition("/")[2].lower()
