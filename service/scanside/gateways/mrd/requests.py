"""What a stream's texts have said: its config name, its options and its number of slices."""

import json
from dataclasses import dataclass, field
from xml.etree import ElementTree

from ismrmrd.serialization import ISMRMRDMessageID as Kind

from scanside.errors import InputError
from scanside.jobs.t1rho import T1RHO
from scanside.jobs.t1rho.options import T1rhoRequest

# OpenRecon allows no underscore in a parameter's id.
_NAMES = {name.replace("_", ""): name for name in [*T1RHO.options.model_fields, "config"]}


@dataclass
class Request:
    """It is filled in as the texts come."""

    name: str = ""
    parameters: dict[str, object] = field(default_factory=dict)
    stated_slices: int = 0

    def add(self, kind: int, text: str) -> None:
        """Takes in a config, header or text message. Raises `InputError` if it is damaged."""
        text = text.strip()
        if kind == Kind.HEADER:
            self.stated_slices = _stated_slices(text)
        elif text.startswith("{") or (kind == Kind.CONFIG_TEXT and text.startswith("<")):
            given = _json_parameters(text) if text.startswith("{") else _xml_parameters(text)
            self.parameters |= {_option_name(key) or key: value for key, value in given.items()}
            self.name = str(self.parameters.pop("config", self.name))
        elif kind == Kind.CONFIG_FILE or (kind == Kind.CONFIG_TEXT and text.isidentifier()):
            self.name = text
        elif kind == Kind.CONFIG_TEXT and text:
            raise InputError(
                'config: is neither JSON nor XML. Write it as {"parameters": {"tsl_ms": "1, 10, 30, 60"}}.'
            )

    def options(self, defaults: dict[str, object]) -> T1rhoRequest:
        """The stream's options over the site's. A field left empty at the console gives way to the site's."""
        return T1RHO.options.parse(defaults | {k: v for k, v in self.parameters.items() if v != ""})


def _option_name(key: str) -> str | None:
    return _NAMES.get(key.replace("_", "").lower())


def _json_parameters(text: str) -> dict[str, object]:
    try:
        fields = json.loads(text)
        fields.pop("version", None)
        return {str(key): value for key, value in (dict(fields.pop("parameters", {})) | fields).items()}
    except (ValueError, TypeError, RecursionError):
        raise InputError("config: is not valid JSON with an object of parameters. Correct it.") from None


def _xml_parameters(text: str) -> dict[str, object]:
    """All that `<parameters>` holds, and whatever else names an option. The rest describes another server."""
    root, found = _parsed("config", text), dict[str, object]()
    listed = {child for parent in root.iter() if _tag(parent) == "parameters" for child in parent}
    for element in root.iter():
        name = element.get("name") or element.findtext("{*}name") or _tag(element)
        value = element.get("value") or element.findtext("{*}value") or element.text or ""
        if element in listed or (_option_name(name.strip()) and value.strip()):
            found[name.strip()] = value.strip()
    return found


def _stated_slices(text: str) -> int:
    """Only this is read, since scanners' headers often stray from the schema elsewhere."""
    if not text.startswith("<"):  # The reference client's placeholder, for a file that has no header.
        return 0
    if (limits := _parsed("header", text).find("{*}encoding/{*}encodingLimits/{*}slice")) is None:
        return 0
    try:
        return int(limits.findtext("{*}maximum", "0")) - int(limits.findtext("{*}minimum", "0")) + 1
    except ValueError:
        raise InputError("header: its limits for slice are not whole numbers. Check the sender.") from None


def _parsed(part: str, text: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError):
        raise InputError(f"{part}: is not valid XML. Check the sender.") from None


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
