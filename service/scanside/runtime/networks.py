"""Trained models, loaded once and run from any thread."""

from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from scanside.errors import SetupError
from scanside.runtime.cards import model_folders, read_card, read_graph
from scanside.runtime.device import open_session


class Network:
    """A trained model's card, and an ONNX session for each of its graphs."""

    def __init__(self, folder: Path) -> None:
        self.card = read_card(folder)
        self.device = "cpu"
        self._sessions: dict[str, Any] = {}
        # The network that it writes runs in the fit's own program, and must be the same on every device.
        only_writes_weights = "layers" in self.card.graphs
        for graph in self.card.graphs:
            content = read_graph(folder, self.card, graph)
            try:
                self._sessions[graph], self.device = open_session(
                    content, per_voxel=graph == "voxels", cpu_only=only_writes_weights
                )
            except SetupError:
                raise
            except Exception as error:  # ONNX Runtime's errors share no base class.
                raise SetupError(f"Model {folder}: ONNX Runtime cannot load {graph}.onnx. {error}") from None

    def run(self, graph: str, **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Returns one graph's outputs, in its own order."""
        outputs: list[NDArray[Any]] = self._sessions[graph].run(None, inputs)
        return outputs


@cache
def load_network(name: str) -> Network:
    """Returns a site's model of that name, or else the shipped one. It is loaded once."""
    folders = model_folders()
    if name not in folders:
        raise SetupError(f"There is no model {name}. Train it, and put its folder in SCANSIDE_MODELS.")
    return Network(folders[name])
