"""Where torch trains."""

import torch

from scanside.errors import SetupError
from scanside.settings import settings


def training_device() -> torch.device:
    """A GPU when there is one, unless `SCANSIDE_DEVICE` says otherwise."""
    choice = settings().device
    if choice == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if choice != "cpu" and not torch.cuda.is_available():
        raise SetupError(f"SCANSIDE_DEVICE={choice}, but torch finds no GPU. Install a CUDA build of torch.")
    return torch.device(choice)
