"""One image at the door: which rule takes it, and where it belongs."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from pydicom.charset import convert_encodings, decode_bytes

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
    with file.parsing(KIND):
        if (image := read_header(file)) is None:
            return None
        number = next((n for n, rule in enumerate(site.rules) if _matches(rule, image.header, caller)), None)
    if number is None:
        return None
    rule = site.rules[number]
    frames = read_frames([file], rule.scans.time_tag(), Reading(), required=False)
    if not group_series(frames):
        return None
    first = frames[0]
    if not first.uid:  # Images are told apart by it.
        raise file.damaged(KIND)
    patient = (caller, image.header.text("PatientID"), image.header.text("PatientName"), first.study_uid)
    # The rule's place in the file is left out of what is stored, since the file may be edited meanwhile.
    series = name_for(*patient, first.series_uid, str(first.series), rule.job, repr(rule.match))
    return Arrival(
        rule, name_for(*patient, str(number)), series, f"{name_for(series, first.uid)}.dcm", frames
    )


def _image_file(path: Path) -> File:
    return replace(disk_file("images", path, path.stat().st_size), label="an image")


def _matches(rule: Rule, header: Header, caller: str) -> bool:
    if rule.callers is not None and caller not in rule.callers:
        return False
    encodings = convert_encodings(header.text("SpecificCharacterSet").split("\\"))
    return all(
        fnmatchcase(
            decode_bytes(header.raw(key), encodings, set()).strip(" \0").casefold(), pattern.casefold()
        )
        for key, pattern in rule.match.items()
    )
