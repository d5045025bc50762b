"""Site settings, from `SCANSIDE_*` variables."""

from functools import cache
from typing import Annotated

from pydantic import DirectoryPath, Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from scanside.errors import SetupError


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SCANSIDE_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """Where to compute: `auto`, `cpu`, `cuda` or `cuda:N`."""
    threads: PositiveInt | None = None
    """Worker threads; by default one per usable core."""
    models: DirectoryPath | None = None
    """A folder of the site's own models, which replace the shipped ones of the same name."""

    max_decoded_bytes: PositiveInt = 4 * 2**30
    """Most bytes that one request's arrays may take once decoded."""
    max_files: PositiveInt = 20_000
    """Most files in one request, those inside archives included."""
    max_vops: PositiveInt = 10_000
    """Most virtual observation points in one request."""

    conjugate_weights: bool = False
    """Whether this scanner conjugates the weights that it is given."""
    channel_order: str | None = None
    """For each of the scanner's weights in turn, its channel in the maps, counted from 1."""


@cache
def settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        name = f"SCANSIDE_{fault['loc'][0]}: ".upper() if fault["loc"] else ""
        raise SetupError(f"{name}{fault['msg'].removeprefix('Value error, ')}.") from None
