"""A trained model on disk: a folder with `card.json` and one ONNX file per graph."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from scanside.errors import SetupError
from scanside.options import describe
from scanside.settings import settings

SHIPPED_MODELS = Path(__file__).parents[1] / "pretrained"
CARD_FILE = "card.json"


class ModelCard(BaseModel):
    """The contents of `card.json`: how a model was made, how good it is, and what it serves."""

    format_version: Literal[1] = 1
    name: str
    """The role that the model fills, such as `t1rho-mono`; also the name of its folder."""
    command: str
    seed: int
    data: str
    error: dict[str, float]
    """Measured on data that training did not see."""
    serves: dict[str, Any] = {}
    """What its job must know to run it: the architecture, and the inputs that it was made for."""
    graphs: dict[str, str] = {}
    """The SHA-256 of each `<graph>.onnx`."""

    @property
    def identity(self) -> str:
        """The name and a digest of the graphs, as `t1rho-mono@` and 12 hex digits, for a reply's `model`."""
        digest = hashlib.sha256("".join(sorted(self.graphs.values())).encode())
        return f"{self.name}@{digest.hexdigest()[:12]}"


def model_folders() -> dict[str, Path]:
    """Every model by name. A site's model replaces the shipped one of its name."""
    folders = _subfolders(SHIPPED_MODELS)
    if (site := settings().models) is None:
        return folders
    # Each slip would leave the shipped model in use, with nothing to show it.
    if (site / CARD_FILE).exists():
        raise SetupError(f"SCANSIDE_MODELS: {site} is one model. Name the folder that holds it.")
    if not (own := _subfolders(site)):
        raise SetupError(f"SCANSIDE_MODELS: {site} holds no model's folder. Put one there, or unset it.")
    for name, folder in own.items():
        if (card := read_card(folder)).name != name:
            raise SetupError(f"Model {folder}: its card names it {card.name}. Rename the folder to that.")
        folders[name] = folder
    return folders


def _subfolders(root: Path) -> dict[str, Path]:
    return {path.name: path for path in sorted(root.iterdir()) if path.is_dir() and path.name[0] != "."}


def read_card(folder: Path) -> ModelCard:
    """The card in a model's folder. Raises `SetupError` if it is missing or malformed."""
    try:
        return ModelCard.model_validate_json((folder / CARD_FILE).read_bytes())
    except OSError as error:
        raise SetupError(f"Model {folder}: cannot read {CARD_FILE} ({error.strerror}).") from None
    except ValidationError as error:
        raise SetupError(f"Model {folder}: {CARD_FILE} is not a model card. {describe(error)}") from None


def read_graph(folder: Path, card: ModelCard, graph: str) -> bytes:
    """The bytes of one ONNX graph. Raises `SetupError` unless they have the card's SHA-256."""
    try:
        content = (folder / f"{graph}.onnx").read_bytes()
    except OSError as error:
        raise SetupError(f"Model {folder}: cannot read {graph}.onnx ({error.strerror}).") from None
    if hashlib.sha256(content).hexdigest() != card.graphs[graph]:
        raise SetupError(
            f"Model {folder}: {graph}.onnx is not the file that its card describes. Copy it again."
        )
    return content
