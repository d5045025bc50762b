"""Has the service's own code use a folder of models, so that they are measured as a site runs them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scanside.runtime.networks import load_network
from scanside.settings import settings

_MODELS_VARIABLE = "SCANSIDE_MODELS"


@contextmanager
def serving(folder: Path | None) -> Iterator[None]:
    """Inside, the models in `folder` are served; with None, the shipped ones."""
    before = os.environ.get(_MODELS_VARIABLE, "")
    _point_models_at(str(folder or ""))
    try:
        yield
    finally:
        _point_models_at(before)


def _point_models_at(folder: str) -> None:
    os.environ[_MODELS_VARIABLE] = folder
    settings.cache_clear()
    load_network.cache_clear()
