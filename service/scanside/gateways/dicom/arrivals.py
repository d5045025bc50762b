"""One image at the door: which rule takes it, and where it belongs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from scanside.errors import InputError
from scanside.formats.dicom.frames import Frame, read_frames
from scanside.formats.dicom.header import KIND, Header, read_header
from scanside.formats.dicom.series import group_series
from scanside.formats.files.file import File, disk_file
from scanside.formats.limits import Reading
from scanside.gateways.dicom.spool import name_for
from scanside.gateways.site import DicomSite, Rule


@dataclass(frozen=True)
class Arrival:
    """An image that a rule wants, with the names under which the spool keeps it and its series."""

    rule: Rule
    exam: str
    """Only series that share it can be fitted together."""
    series: str
    name: str
    frames: list[Frame]

    def frames_at(self, path: Path) -> list[Frame]:
        """The frames, reading from the file's lasting place in the spool."""
        pixels = replace(self.frames[0].pixels, file=_image_file(path))
        return [replace(frame, pixels=pixels) for frame in self.frames]


def arrival_of(path: Path, caller: str, site: DicomSite) -> Arrival | None:
    """None if no rule wants it, or it is a localiser or a map, ours included. `InputError` if damaged."""
    file = _image_file(path)
    if (found := _classify(file, caller, site)) is None:
        return None
    rule, exam, series = found
    frames = read_frames([file], rule.scans.time_tag(), Reading(), required=False)
    if not group_series(frames):
        return None
    if not frames[0].uid:  # Images are told apart by it.
        raise file.damaged(KIND)
    return Arrival(rule, exam, series, image_name(series, frames[0].uid), frames)


def series_of(path: Path, caller: str, site: DicomSite) -> str | None:
    """The name of a refused image's series, if enough of its header can be read."""
    with suppress(InputError, OSError):
        if found := _classify(_image_file(path), caller, site):
            return found[-1]
    return None


def image_name(series: str, uid: str) -> str:
    """The name of an image's file, from its series' name and its SOP Instance UID."""
    return f"{name_for(series, uid)}.dcm"


def _classify(file: File, caller: str, site: DicomSite) -> tuple[Rule, str, str] | None:
    """The first rule that matches, and the names of the image's exam and series."""
    with file.parsing(KIND):
        if (image := read_header(file)) is None:
            return None
        header = image.header
        for number, rule in enumerate(site.rules):
            if _matches(rule, header, caller):
                patient = (caller, *map(header.text, ("PatientID", "PatientName", "StudyInstanceUID")))
                series = header.text("SeriesInstanceUID"), str(int(header.number("SeriesNumber")))
                # The rule's place is left out of what is stored, since the file may be edited meanwhile.
                return (
                    rule,
                    name_for(*patient, str(number)),
                    name_for(*patient, *series, rule.job, repr(rule.match)),
                )
    return None


def _image_file(path: Path) -> File:
    return replace(disk_file("images", path, path.stat().st_size), label="an image")


def _matches(rule: Rule, header: Header, caller: str) -> bool:
    if rule.callers is not None and caller not in rule.callers:
        return False
    return all(
        fnmatchcase(header.decoded(header.raw(key)).casefold(), pattern.casefold())
        for key, pattern in rule.match.items()
    )
