"""One JSON object a line, with nothing in it that a request could have put there."""

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

# Other libraries quote the values that they stumble on, and those may be a patient's.
_TRUSTED = ("scanside", "uvicorn")
log = logging.getLogger(__name__)


class JsonFormatter(logging.Formatter):
    """Gives an error as its type and stack, without its message."""

    def format(self, record: logging.LogRecord) -> str:
        """The record as one line of JSON, with the `facts` that came in its `extra`."""
        trusted = record.name.partition(".")[0] in _TRUSTED
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip() if trusted else f"Message from {record.name} withheld",
            **getattr(record, "facts", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line["error"] = type(error).__name__
            frames = traceback.extract_tb(error.__traceback__)
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line, default=str)


def log_as_json() -> None:
    """Sends all logging, warnings and the errors that end threads to standard error, in that form."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("scanside").setLevel(logging.INFO)
    logging.captureWarnings(True)
    threading.excepthook = lambda died: log.error("A thread failed", exc_info=died.exc_value)
