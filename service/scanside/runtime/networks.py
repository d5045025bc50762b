"""Trained models, loaded once and run from any thread."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from scanside.errors import DeviceError, SetupError
from scanside.runtime.cards import model_folders, read_card, read_graph
from scanside.runtime.device import is_forced, open_session

log = logging.getLogger(__name__)


class Network:
    """A trained model's card, and an ONNX session for each of its graphs."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.card = folder, read_card(folder)
        # The network that `layers` writes runs in the fit's own program, and must be the same on any device.
        # Of the others, only the U-Net is large enough to repay the way to the GPU and back.
        is_large = self.card.serves.get("architecture") == "u-net"
        self._open(wants_gpu=is_large or (is_forced() and "layers" not in self.card.graphs))

    def run(self, graph: str, **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Returns one graph's outputs, in order. Under `auto`, the CPU takes over from a faulty GPU."""
        try:
            return list(self._sessions[graph].run(None, inputs))
        except DeviceError as error:
            if is_forced():
                raise
            log.warning("%s Model %s now runs on the CPU.", error, self.card.name)
            self._open(wants_gpu=False)
            return self.run(graph, **inputs)

    def _open(self, *, wants_gpu: bool) -> None:
        sessions, device = {}, "cpu"
        for graph in self.card.graphs:
            content = read_graph(self._folder, self.card, graph)
            try:
                sessions[graph], device = open_session(
                    content, per_voxel=graph == "voxels", wants_gpu=wants_gpu
                )
            except SetupError:
                raise
            except Exception as error:  # ONNX Runtime's errors share no base class.
                message = f"Model {self._folder}: ONNX Runtime cannot load {graph}.onnx. {error}"
                raise SetupError(message) from None
        self._sessions, self.device = sessions, device


@cache
def load_network(name: str) -> Network:
    """Returns a site's model of that name, or else the shipped one. It is loaded once."""
    folders = model_folders()
    if name not in folders:
        raise SetupError(f"There is no model {name}. Train it, and put its folder in SCANSIDE_MODELS.")
    return Network(folders[name])
