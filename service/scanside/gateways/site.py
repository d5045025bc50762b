"""The site file, which `SCANSIDE_SITE` names."""

import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from scanside.errors import SetupError
from scanside.formats.limits import Reading
from scanside.formats.parts.gathering import gather
from scanside.jobs.catalog import JOBS
from scanside.jobs.job import Job
from scanside.jobs.scans import ScanRules
from scanside.jobs.t1rho import T1RHO
from scanside.options import AnyCase, cause_of, quoted, unknown_name
from scanside.serving.keys import is_loopback
from scanside.settings import Seconds, Size, settings

VERSION = 1


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"there is no {path}")
    return path


def _title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError("an AE title has 1 to 16 ASCII characters, and no backslash")
    return text.strip()


def _job_name(name: str) -> str:
    if name not in (names := [known for known, job in JOBS.items() if job.scan_rules()]):
        raise ValueError(f"{quoted(name)} is no job for a console. Use {' or '.join(names)}")
    return name


SitePath = Annotated[Path, AfterValidator(_beside_the_file)]
SiteFile = Annotated[SitePath, AfterValidator(_existing)]
Title = Annotated[str, AfterValidator(_title)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Table(BaseModel):
    """A table of the site file. An unknown key is refused, with the nearest known one."""

    model_config = ConfigDict(frozen=True, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: object) -> object:
        for key in given if isinstance(given, dict) else ():
            if "files" in cls.model_fields and (jobs := [job for job in JOBS.values() if key in job.parts]):
                table = "options" if key in jobs[0].list_parts else "files"
                raise ValueError(f"{key} belongs in {table}. Write {table} = {{ {key} = ... }}")
            if key not in cls.model_fields:
                raise unknown_name(key, cls.model_fields)
        return given


class Link(Table):
    """How one end of a connection is secured."""

    tls: bool = Field(default_factory=lambda: settings().tls_cert is not None)
    ca: SiteFile | None = None
    """The authorities that the other side's certificate must come from."""

    @model_validator(mode="after")
    def _check_ca(self) -> Self:
        if self.ca and not self.tls:
            raise ValueError("ca has no effect without TLS. Set tls = true")
        return self


class Listener(Link):
    """Where a gateway listens, and for which addresses."""

    host: str = Field(default_factory=lambda: settings().host)
    port: Port
    addresses: list[IPvAnyNetwork] | None = None

    @model_validator(mode="after")
    def _check_certificate(self) -> Self:
        if self.tls and settings().tls_cert is None:
            raise ValueError("tls needs a certificate. Set SCANSIDE_TLS_CERT")
        return self


class Destination(Link):
    """The DICOM node to which results are sent."""

    ae_title: Title
    host: str
    port: Port


class Rule(Table):
    """Which images start a job, with what options, and where its result goes."""

    match: Annotated[dict[str, str], Field(min_length=1)]
    job: Annotated[str, AnyCase, AfterValidator(_job_name)]
    options: dict[str, object] = Field(default_factory=dict)
    files: dict[str, SiteFile] = Field(default_factory=dict)
    send_to: Destination
    callers: list[Title] | None = None
    slices: PositiveInt | None = None
    quiet_s: Seconds | None = None

    @cached_property
    def scans(self) -> ScanRules:
        """What the job says of this rule's series. It holds the parsed options."""
        return _scan_rules(JOBS[self.job], self.options | {"format": "dicom"}, self.slices)

    @field_validator("match")
    @classmethod
    def _check_keywords(cls, match: dict[str, str]) -> dict[str, str]:
        from pydicom.datadict import dictionary_VR, keyword_dict

        for keyword in match:
            if keyword not in keyword_dict:
                raise ValueError(f"{quoted(keyword)} is no DICOM keyword, as SeriesDescription is")
            if dictionary_VR(keyword) not in ("AE", "CS", "DS", "IS", "LO", "LT", "PN", "SH", "ST", "UI"):
                raise ValueError(f"{keyword} is not stored as text, so no pattern can match it")
        return match

    @model_validator(mode="after")
    def _check_request(self) -> Self:
        _refuse_file_options(self.options)
        job, text_parts = JOBS[self.job], self.scans.text_parts
        for name, path in self.files.items():
            if name not in job.parts or name in (job.main_part, *job.list_parts):
                raise ValueError(f"files: {quoted(name)} is not a file that a {self.job} rule can add")
            found = gather(name, [path], Reading())
            if name not in text_parts and not (found.holders or found.dicom):
                raise found.nothing_usable()
        return self


class DicomSite(Listener):
    """The table `[dicom]`."""

    port: Port = 11112
    ae_title: Title = "SCANSIDE"
    callers: Annotated[list[Title], Field(min_length=1)]
    spool: SitePath = Path("spool")
    spool_bytes: Size = ByteSize(8 * 2**30)
    quiet_s: Seconds = 10
    retry_s: Seconds = 60
    keep_hours: Seconds = 24
    rules: Annotated[list[Rule], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_callers(self) -> Self:
        if strangers := {caller for rule in self.rules for caller in rule.callers or ()} - {*self.callers}:
            raise ValueError(f"a rule names the caller {min(strangers)}. Add it to callers")
        return self


class MrdSite(Listener):
    """The table `[mrd]`."""

    port: Port = 9002
    idle_s: Seconds = 3600
    """The longest wait for a stream's next image."""
    openrecon: bool = False
    """Whether every stream is OpenRecon's, whatever its config says."""
    options: dict[str, object] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _refuse_file_options(self.options)
        _scan_rules(T1RHO, self.options)
        if not (is_loopback(self.host) or self.addresses or self.ca):
            raise ValueError(
                "MRD has no authentication. List the scanners in addresses, or listen on loopback"
            )
        return self


class Site(Table):
    """The whole file. A gateway that has no table is off."""

    version: int = VERSION
    dicom: DicomSite | None = None
    mrd: MrdSite | None = None


def read_site(path: Path) -> Site:
    """Reads and checks the file. Raises `SetupError`, which names the key at fault."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        if tables.get("version", VERSION) != VERSION:
            raise SetupError(f"{path}: has version {tables['version']!r}, and this release reads {VERSION}.")
        return Site.model_validate(tables, context={"folder": path.absolute().parent})
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(key + 1 if isinstance(key, int) else key) for key in fault["loc"])
        cause = cause_of(fault)
        raise SetupError(
            f"{path}: {place + ': ' if place else ''}{cause}{'' if cause[-1] == '?' else '.'}"
        ) from None
    except (OSError, ValueError) as error:
        raise SetupError(f"{path}: cannot be read as UTF-8 TOML: {error}.") from None


def _refuse_file_options(options: dict[str, object]) -> None:
    for name in {"format", "series", "variables", "time_axis", "channel_axis"} & options.keys():
        raise ValueError(f"options: {name} is decided by this door. Leave it out")


def _scan_rules(job: Job, options: dict[str, object], slices: int | None = None) -> ScanRules:
    rules = (job.scan_rules() or ScanRules)(job.options.parse(options), slices)
    rules.check_options()
    return rules
