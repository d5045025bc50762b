"""What all options share: one parser, so that every door accepts and refuses the same things."""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_serializer,
    field_validator,
)
from pydantic_core import ErrorDetails

from scanside.errors import InputError

_LONGEST_ECHO = 40
_PLAINER = {
    "float_parsing": "is not a number. Write it with a decimal point and no unit, as in 1.5",
    "int_parsing": "is not a whole number. Write digits alone, as in 2",
    "bool_parsing": "is neither true nor false. Give one of the two",
}


def quoted(text: object) -> str:
    """A user's text for a message: short, and with control characters escaped."""
    return repr(str(text)[:_LONGEST_ECHO])


def unknown_name(name: str, known: Iterable[str]) -> InputError:
    """The error for an option or part that does not exist, with the nearest one that does."""
    names = sorted(known)
    nearest = get_close_matches(name[:_LONGEST_ECHO].lower(), names, n=1, cutoff=0.5)
    remedy = f"Did you mean {nearest[0]}?" if nearest else f"Known names: {', '.join(names)}."
    return InputError(f"{quoted(name)}: unknown option. {remedy}")


def split_list(value: object) -> Iterable[Any]:
    """The items of a list as people type it: `0, 10, 30`, `0 10 30`, `[0;10;30]` or one per line."""
    if not isinstance(value, str):
        return value if isinstance(value, Iterable) else [value]
    text = value.strip().strip("[](){}").strip().rstrip(",;")
    mixed_separators = re.search(r"\d,\d", text) and re.search(r"[;\s]", text)
    if mixed_separators or re.search(r"\d,0\d", text):
        raise ValueError(
            "has a comma that may be a decimal mark. "
            "Write decimals with a point and use one separator throughout, as in 0.5, 10, 30"
        )
    return re.split(r"\s*[,;]\s*|\s+", text) if text else []


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower_case)
"""For choices: `mode: Annotated[Literal["volume", "slice"], AnyCase]`."""

Numbers = Annotated[tuple[float, ...], BeforeValidator(split_list)]
Integers = Annotated[tuple[int, ...], BeforeValidator(split_list)]


def _holds_nan(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_holds_nan, value.values()))
    if isinstance(value, tuple | list):
        return any(map(_holds_nan, value))
    return isinstance(value, float) and math.isnan(value)


def _spell_infinity(value: object) -> object:
    """JSON has no infinity, and null would read as an option left out."""
    if isinstance(value, tuple | list):
        return [_spell_infinity(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


class Options(BaseModel):
    """Base of every options model. A field's docstring is its help text at every door."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _from_numpy(cls, value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else value

    @field_validator("*")
    @classmethod
    def _refuse_nan(cls, value: object) -> object:
        if value is not None and _holds_nan(value):
            raise ValueError("is NaN. Give a number")
        return value

    @field_serializer("*", mode="wrap", when_used="json")
    def _write_infinity(self, value: object, serialize: SerializerFunctionWrapHandler) -> object:
        plain = serialize(value)
        return plain if plain is None or type(plain) is str else _spell_infinity(plain)

    @classmethod
    def parse(cls, given: Mapping[str, object] | Iterable[tuple[str, object]]) -> Self:
        """Options from Python values or from text, refusing unknown and repeated names."""
        values: dict[str, object] = {}
        for name, value in given.items() if isinstance(given, Mapping) else given:
            if name not in cls.model_fields:
                raise unknown_name(name, cls.model_fields)
            if name in values:
                raise InputError(f"{name}: given more than once. Give it once.")
            values[name] = value
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(describe(error)) from None


def cause_of(fault: ErrorDetails) -> str:
    """One of pydantic's faults as its validator worded it, with no full stop."""
    return str(fault["msg"]).removeprefix("Value error, ").rstrip(".")


def describe(error: ValidationError) -> str:
    """The first fault as `field: cause.`, without the input that pydantic would echo."""
    fault = error.errors(include_input=False, include_url=False)[0]
    cause = _PLAINER.get(fault["type"]) or cause_of(fault)
    return f"{fault['loc'][0]}: {cause}." if fault["loc"] else f"{cause}."
