"""Site settings, from `SCANSIDE_*` variables."""

import os
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    ConfigDict,
    DirectoryPath,
    Field,
    FilePath,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from scanside.errors import SetupError
from scanside.options import AnyCase, Integers, cause_of

Size = Annotated[ByteSize, Field(gt=0)]
"""Bytes, or text such as `512MiB` or `8GB`."""
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_PLAINER = {
    "string_pattern_mismatch": "is no device. Give auto, cpu, cuda or cuda:N",
    "float_parsing": "is not a number. Give seconds with no unit, as in 900",
    "int_parsing": "is not a whole number. Write digits alone",
    "bool_parsing": "is neither true nor false. Give one of the two",
    **dict.fromkeys(("byte_size", "byte_size_unit"), "is no size. Give bytes, or write it as 8GiB or 500MB"),
    "path_not_file": "there is no file {path}. Check the path",
    "path_not_directory": "there is no folder {path}. Check the path",
}


def _check_axes(given: str) -> str:
    ends = given.strip().upper()
    if sorted("RASLPI".find(end) % 3 if end in "RASLPI" else -1 for end in ends) != [0, 1, 2]:
        raise ValueError("must be three letters: one of R and L, one of A and P, and one of S and I")
    return ends


Axes = Annotated[str, AfterValidator(_check_axes)]
"""For each of three axes, the end of the patient that it rises towards, as `LPS`."""


class Settings(BaseModel):
    """Each field is read from the variable `SCANSIDE_` plus its name, in upper case."""

    model_config = ConfigDict(frozen=True)

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """Where to compute: `auto`, `cpu`, `cuda` or `cuda:N`."""
    threads: PositiveInt | None = None
    """Worker threads; by default one per usable core."""
    models: DirectoryPath | None = None
    """A folder of the site's own models, which replace the shipped ones of the same name."""

    max_decoded_bytes: Size = ByteSize(4 * 2**30)
    """Most bytes that one request's arrays may take once decoded."""
    max_files: PositiveInt = 20_000
    """Most files in one request, those inside archives included."""
    max_vops: PositiveInt = 10_000
    """Most virtual observation points in one request."""
    max_upload_bytes: Size = ByteSize(4608 * 2**20)
    """Most bytes in one request as it is sent."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a key."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on; 0 takes a free one."""
    api_key: SecretStr | None = None
    """The key that requests must bring."""
    api_key_file: Path | None = None
    """A file that holds the key. It is made, with a random key, if it does not exist."""
    tls_cert: FilePath | None = None
    """The certificate chain (PEM), which turns TLS on."""
    tls_key: FilePath | None = None
    """The certificate's private key (PEM, no passphrase), unless it is in the same file."""
    plain_http: bool = False
    """Whether other machines may send the key and scans over HTTP without TLS."""
    site: FilePath | None = None
    """The TOML file that configures the DICOM node and the MRD server."""

    memory_budget_bytes: Size | None = None
    """Most memory for all requests together; by default from the machine's or the container's limit."""
    max_requests: PositiveInt = 64
    """Most requests of each job in the service at once, those that wait included."""
    request_timeout_s: Seconds = 900
    """The deadline of a request, from its arrival."""
    stall_timeout_s: Seconds = 30
    """How long a client may neither send nor read before it is dropped."""
    drain_delay_s: Annotated[int, Field(ge=0)] = 1
    """How long it still takes requests after SIGTERM, so that a balancer can see readiness go off."""
    drain_timeout_s: Seconds = 26
    """How long after SIGTERM accepted work may go on."""

    conjugate_weights: bool = False
    """Whether this scanner conjugates the weights that it is given."""
    channel_order: Integers | None = None
    """For each of the scanner's weights in turn, its channel in the maps, counted from 1."""
    siemens_vops: Annotated[Literal["both", "stored", "transposed"], AnyCase] = "both"
    """How the `ZZ` of a Siemens `SarDataUser` is read. `both` holds every limit under each reading."""
    gradient_axes: Axes | None = None
    """For pulse files: the end of the patient that each of the three gradients rises towards, as `LPS`."""
    tsl_tag: str | None = None
    """Where this site's files record the spin-lock time; see the option of that name."""
    tsl_unit: Annotated[Literal["s", "ms", "us"], AnyCase] | None = None
    """The unit at `tsl_tag`."""

    @field_validator("channel_order")
    @classmethod
    def _check_permutation(cls, order: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if order is not None and sorted(order) != list(range(1, len(order) + 1)):
            raise ValueError(f"must hold each of 1 to {len(order)} once")
        return order

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("SCANSIDE_TLS_KEY is set without SCANSIDE_TLS_CERT. Set both")
        if self.drain_delay_s >= self.drain_timeout_s:
            raise ValueError("SCANSIDE_DRAIN_DELAY_S must be shorter than SCANSIDE_DRAIN_TIMEOUT_S")
        return self


@cache
def settings() -> Settings:
    """Returns this process's settings, read once. Raises `SetupError` if one is wrong or unknown."""
    try:
        return Settings.model_validate(_from_the_environment())
    except ValidationError as error:
        fault = error.errors()[0]
        if not fault["loc"]:
            raise SetupError(f"{cause_of(fault)}.") from None
        name, cause = f"SCANSIDE_{fault['loc'][0]}".upper(), _PLAINER.get(fault["type"], "{cause}")
        path = Path(str(fault["input"])).absolute()
        raise SetupError(f"{name}: {cause.format(cause=cause_of(fault), path=path)}.") from None


def _from_the_environment() -> dict[str, str]:
    """An unknown name is refused: a slip would drop TLS, a key or a scanner's convention in silence."""
    values = {}
    for variable, value in os.environ.items():
        prefix, _, name = variable.lower().partition("_")
        if prefix != "scanside" or not name:
            continue
        if name not in Settings.model_fields:
            (nearest,) = get_close_matches(name, Settings.model_fields, n=1, cutoff=0)
            raise SetupError(
                f"{variable}: unknown setting. Unset it, or did you mean SCANSIDE_{nearest.upper()}?"
            )
        # An empty key is most likely a script's unset variable, and must not pass for "no key needed".
        if value or name == "api_key":
            values[name] = value
    return values
