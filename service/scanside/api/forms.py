"""A job's `multipart/form-data`, parsed into memory as it arrives.

FastAPI's own forms spool to disk, stop at 1,000 files, keep the last of a repeated field, and accept a
body that was cut short, which could drop a limit in silence.
"""

from io import BytesIO

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from scanside.errors import InputError, LimitError
from scanside.formats.files.incoming import Upload
from scanside.jobs.job import Job
from scanside.options import Options, unknown_name
from scanside.settings import settings

_LONGEST_OPTION_BYTES = 2**16
# Of each file, for its numbers. The gaps are shorter than the headers between the files.
_ALIGNMENT = 16
_NOT_A_FORM = "Send multipart/form-data, with arrays as files and options as fields, as `curl -F` does."


class IncomingForm:
    """Sorts a body into a job's parts and options. Call `feed` with each chunk, then `finish`."""

    def __init__(self, job: Job, content_type: str) -> None:
        kind, parameters = parse_options_header(content_type)
        self._boundary = parameters.get(b"boundary", b"")
        if kind != b"multipart/form-data" or not self._boundary:
            raise InputError(f"request: is not a form. {_NOT_A_FORM}")
        self._job = job
        self._parts: dict[str, list[Upload]] = {}
        self._fields: dict[str, str] = {}
        self._files = 0
        self._ended = False
        self._parser: MultipartParser | None = None
        self.free_memory: memoryview | None = None
        """If it is set before the first chunk, the files are written here. It is as long as the body."""
        self._begin_part()

    def feed(self, chunk: bytes) -> None:
        """Parses more of the body. Raises `InputError` as soon as a name or size is wrong."""
        try:
            self._parser = self._parser or self._new_parser()
            self._parser.write(chunk)
        except FormParserError:
            raise InputError(f"request: is not a well-formed form. {_NOT_A_FORM}") from None

    def finish(self) -> tuple[dict[str, list[Upload]], Options]:
        """The files of each part, and the checked options."""
        if not self._ended:
            raise InputError("request: ends before its closing boundary. Send it again, whole.")
        return self._parts, self._job.options.parse(self._fields)

    def close(self) -> None:
        """Frees the upload now; the parser and this form refer to each other, so it would outlive them."""
        self._parser = self.free_memory = None
        self._parts.clear()
        self._begin_part()

    def _new_parser(self) -> MultipartParser:
        return MultipartParser(
            self._boundary,
            {
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end].lower()),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._identify_part,
                "on_part_data": self._add_content,
                "on_part_end": self._end_part,
                "on_end": lambda: setattr(self, "_ended", True),
            },
        )

    def _begin_part(self) -> None:
        self._header, self._value = bytearray(), bytearray()
        self._disposition: dict[bytes, bytes] = {}
        self._name = ""
        self._filename: str | None = None
        self._content, self._landed_bytes = BytesIO(), 0

    def _end_header(self) -> None:
        if self._header == b"content-disposition":
            self._disposition = parse_options_header(bytes(self._value))[1]
        self._header.clear()
        self._value.clear()

    def _identify_part(self) -> None:
        """Refuses a wrong name before the bytes that follow it are taken in."""
        name = self._name = self._disposition.get(b"name", b"").decode(errors="replace")
        filename = self._disposition.get(b"filename")
        parts, options = self._job.parts, self._job.options.model_fields
        if name in parts and filename is not None:
            self._filename = filename.decode(errors="replace")
            self._files += 1
            if self._files > settings().max_files:
                raise LimitError(
                    f"{name}: more than {settings().max_files:,} files in one request. "
                    "Send one series at a time, or raise SCANSIDE_MAX_FILES."
                )
        elif name in self._fields:
            raise InputError(f"{name}: given more than once. Give it once.")
        elif name in parts and name not in options:
            raise InputError(f"{name}: came as text. Send it as a file, as in `curl -F {name}=@FILE`.")
        elif name not in options and filename is not None:
            raise InputError(f"{unknown_name(name, parts)} The scan itself is the part {next(iter(parts))}.")
        elif name not in options:
            raise unknown_name(name, {*parts, *options})

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        if self._filename is not None and self.free_memory is not None:
            first, self._landed_bytes = self._landed_bytes, self._landed_bytes + end - start
            if self._landed_bytes > len(self.free_memory):
                raise InputError("request: is longer than its Content-Length. Send it again.")
            self.free_memory[first : self._landed_bytes] = memoryview(data)[start:end]
            return
        self._content.write(memoryview(data)[start:end])
        if self._filename is None and self._content.tell() > _LONGEST_OPTION_BYTES:
            raise LimitError(f"{self._name}: is longer than {_LONGEST_OPTION_BYTES:,} bytes. Give its value.")

    def _end_part(self) -> None:
        content = self._content.getvalue()  # No copy: the buffer itself becomes the bytes.
        if self._filename is None:
            self._fields[self._name] = content.decode("utf-8-sig", "replace").strip()
        elif self.free_memory is None:
            self._parts.setdefault(self._name, []).append(Upload(self._filename, content))
        else:
            landed = self.free_memory[: self._landed_bytes].toreadonly()
            self._parts.setdefault(self._name, []).append(Upload(self._filename, landed))
            self.free_memory = self.free_memory[len(landed) + -len(landed) % _ALIGNMENT :]
        self._begin_part()
