"""What a stream has said: its options, its header and its images."""

import json
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from ismrmrd.serialization import ISMRMRDMessageID as Kind

from scanside.errors import InputError
from scanside.formats.limits import Reading
from scanside.gateways.mrd.messages import Image, Text
from scanside.jobs.t1rho import T1RHO
from scanside.options import Options

_OPENRECON = "openrecon"


@dataclass
class Request:
    name: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)
    stated_slices: int = 0
    images: list[Image] = field(default_factory=list)
    reading: Reading = field(default_factory=Reading)

    @property
    def is_openrecon(self) -> bool:
        """Its injector takes 12-bit images, and keeps the scan's own only if they are sent back."""
        return self.name.lower() == _OPENRECON

    def add(self, message: Text | Image) -> None:
        if isinstance(message, Image):
            self.reading.count_files("images", 1)
            self.images.append(message)
        elif message.kind == Kind.HEADER:
            self.stated_slices = _stated_slices(message.text)
        elif (text := message.text.strip()).startswith("{"):
            self.parameters |= _parameters(text)
            self.name = str(self.parameters.pop("config", self.name))
        elif message.kind == Kind.CONFIG_FILE or (message.kind == Kind.CONFIG_TEXT and text.isidentifier()):
            self.name = text
        elif message.kind == Kind.CONFIG_TEXT and text:
            raise InputError('config: is not JSON. Write it as {"parameters": {"tsl_ms": "1, 10, 30, 60"}}.')

    def options(self, defaults: dict[str, Any]) -> Options:
        """A field left empty at the console gives way to the site's value."""
        return T1RHO.options.parse(defaults | {k: v for k, v in self.parameters.items() if v != ""})


def _parameters(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
        fields.pop("version", None)
        return dict(fields.pop("parameters", {})) | dict(fields)
    except (ValueError, TypeError, RecursionError):
        raise InputError("config: is not valid JSON with an object of parameters. Correct it.") from None


def _stated_slices(xml: str) -> int:
    """Only this is read, since scanners' headers often stray from the schema elsewhere."""
    try:
        limits = ElementTree.fromstring(xml).find("{*}encoding/{*}encodingLimits/{*}slice")
        if limits is None:
            return 0
        return int(limits.findtext("{*}maximum", "0")) - int(limits.findtext("{*}minimum", "0")) + 1
    except (ElementTree.ParseError, ValueError):
        raise InputError("header: is not MRD's XML. Check the sender.") from None
