"""The trained models that this installation runs."""

from typing import Literal

from pydantic import BaseModel

from scanside.runtime.cards import SHIPPED_MODELS, ModelCard, model_folders


class LoadedModel(BaseModel):
    """A model in use, with where it came from and the device that runs it."""

    name: str
    identity: str
    """The name and a hash of the weights, as replies give it."""
    source: Literal["shipped", "site"]
    device: str
    card: ModelCard


def load_models() -> list[LoadedModel]:
    """Loads every model, so that a bad one is found at the start and not with a patient on the table."""
    from scanside.runtime.networks import load_network

    models = []
    for name, folder in model_folders().items():
        network = load_network(name)
        models.append(
            LoadedModel(
                name=name,
                identity=network.card.identity,
                source="shipped" if folder.parent == SHIPPED_MODELS else "site",
                device=network.device,
                card=network.card,
            )
        )
    return models


def gpu_bytes() -> int:
    """How much of the host's memory the GPU keeps pinned, at most; 0 where none is used."""
    from scanside.runtime import device

    return 0 if device.gpu_index() is None else device.pinned_bytes()
