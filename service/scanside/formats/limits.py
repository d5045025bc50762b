"""What the readers of one request share: its limits, its warnings and the files that it used."""

from dataclasses import dataclass, field
from pathlib import Path

from scanside.errors import LimitError
from scanside.settings import settings


@dataclass
class Reading:
    """Each count is taken from headers, before the memory is."""

    warnings: list[str] = field(default_factory=list)
    paths: set[Path] = field(default_factory=set)
    """The files on disk whose content was used, which no result may replace."""
    files: int = 0
    unpacked_bytes: int = 0
    decoded_bytes: int = 0
    memory_bytes: int = 0
    """What reading takes beyond the uploads themselves."""

    def warn(self, sentence: str) -> None:
        """Adds a warning to the reply, once."""
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    def count_files(self, part: str, count: int) -> None:
        """Adds files or frames. Raises `LimitError` past `SCANSIDE_MAX_FILES`."""
        self.files += count
        if self.files > settings().max_files:
            raise LimitError(
                f"{part}: the request has more than {settings().max_files:,} files. "
                "Send only the series to be used, or raise SCANSIDE_MAX_FILES."
            )

    def count_unpacked(self, part: str, size: int) -> None:
        """Adds the bytes that an archive would unpack to. Raises `LimitError` past the limit."""
        self.unpacked_bytes += size
        check_size(part, "archives would unpack", self.unpacked_bytes)

    def count_array(self, part: str, size: int, memory_bytes: int) -> None:
        """Adds an array's bytes, which are limited, and the memory that loading it takes."""
        self.decoded_bytes += size
        self.memory_bytes += memory_bytes
        check_size(part, "arrays would decode", self.decoded_bytes)


def check_size(part: str, what: str, size: int) -> None:
    """Raises `LimitError` if `size` bytes are over `SCANSIDE_MAX_DECODED_BYTES`."""
    if size > settings().max_decoded_bytes:
        raise LimitError(
            f"{part}: the request's {what} to more than the limit of {settings().max_decoded_bytes:,} bytes. "
            "Send less at once, or raise SCANSIDE_MAX_DECODED_BYTES."
        )
