"""Training state on disk, so that an interrupted run goes on where it stopped."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from scanside.errors import InputError

FORMAT_VERSION = 1


def save_checkpoint(path: Path, recipe: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """`recipe` is what defines the run, and `state` what it has reached: tensors and plain values only."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    torch.save({"format_version": FORMAT_VERSION, "recipe": dict(recipe), "state": dict(state)}, partial)
    partial.replace(path)


def load_checkpoint(path: Path, recipe: Mapping[str, Any]) -> dict[str, Any] | None:
    """The saved state, or None where there is no checkpoint yet. One from another recipe is refused."""
    if not path.exists():
        return None
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        version, saved_recipe, state = saved["format_version"], saved["recipe"], saved["state"]
    except (OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
        raise InputError(f"checkpoint: {path} is not a scanside checkpoint. Name another file.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"checkpoint: {path} has format version {version}. Upgrade scanside to open it.")
    if changed := sorted(key for key in {*recipe, *saved_recipe} if recipe.get(key) != saved_recipe.get(key)):
        raise InputError(
            f"checkpoint: {path} was made with another {', '.join(changed)}. "
            "Repeat its command, or delete it to start afresh."
        )
    return dict(state)
