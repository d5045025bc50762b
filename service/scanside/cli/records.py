"""A cohort's record of a finished subject: what its result was made from, and the result's summary."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from scanside import __version__
from scanside.cli.subjects import PartPaths
from scanside.formats.files.folders import walk
from scanside.formats.files.outgoing import json_file
from scanside.formats.files.saving import save_files
from scanside.formats.limits import Reading
from scanside.jobs.options import Request
from scanside.jobs.tables import Summary
from scanside.settings import settings

OTHER_RELEASE = (
    "This result was kept from another release of scanside, whose methods and defaults differ. "
    "To compare it with new ones, redo all subjects with --force."
)
_VERSION = 2
_SETTINGS_1 = {"models", "conjugate_weights", "channel_order", "tsl_tag", "tsl_unit"}
# These change a result, so a subject done under other values is not done.
_DECISIVE_SETTINGS = {*_SETTINGS_1, "siemens_vops", "gradient_axes"}


class SubjectRecord:
    """The record at `path`, for one request. Files are compared by name, size and time of change."""

    def __init__(self, path: Path, job: str, parts: PartPaths, options: Request, server: str | None) -> None:
        self.path, self._job, self._options, self._server = path, job, options, server
        self._files = {
            part: [stamp for path in paths for stamp in _stamps(part, path)] for part, paths in parts.items()
        }

    def read(self) -> Summary | None:
        """The recorded summary, or None if the record is missing, damaged or of another request."""
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            record = json.loads(self.path.read_bytes())
            fingerprint = {1: self._fingerprint_1, _VERSION: self._fingerprint}[record["format_version"]]
            if record["request"] == fingerprint():
                summary: Summary = record["summary"]
                if record.get("release") != __version__:
                    summary["warnings"].append(OTHER_RELEASE)
                return summary
        return None

    def write(self, summary: Summary) -> None:
        """Replaces the record, whole or not at all."""
        record = {"format_version": _VERSION, "release": __version__, "request": self._fingerprint()}
        save_files({self.path: json_file(record | {"summary": summary}, self.path.name)}, force=True)

    def _fingerprint(self) -> str:
        """Leaves out what is at its default, so that a new option or setting changes no fingerprint."""
        fields = type(self._options).model_fields
        options = {name: value for name, value in self._options if value != fields[name].default}
        site = settings().model_dump(include=_DECISIVE_SETTINGS, exclude_defaults=True)
        return _digest(self._files, options, self._server or site)

    def _fingerprint_1(self) -> str:
        """Version 1 took in every option and setting of release 0.1.0, with the defaults of that time."""
        options = json.loads(Path(__file__).with_name("record_1_defaults.json").read_bytes())[self._job]
        options |= {name: value for name, value in self._options if name in self._options.model_fields_set}
        site = settings().model_dump(include=_SETTINGS_1 | _DECISIVE_SETTINGS & settings().model_fields_set)
        return _digest(self._files, options, self._server or site, "0.1.0")


def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


def _stamps(part: str, path: Path) -> list[tuple[str, int, int]]:
    files = [Path(file.name) for file in walk(part, path, Reading())] if path.is_dir() else [path]
    return sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
