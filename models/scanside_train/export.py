"""Writes a trained model as the folder that scanside serves, once ONNX and torch agree on it."""

import hashlib
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir.passes.common
import torch

from scanside.errors import SetupError
from scanside.runtime.cards import CARD_FILE, ModelCard
from scanside.runtime.device import open_session

_OPSET = 20


@dataclass(frozen=True)
class Graph:
    """One network to export, with inputs on which ONNX and torch must agree."""

    module: torch.nn.Module
    examples: Sequence[Mapping[str, torch.Tensor]]
    """Inputs by `forward`'s argument names. The first is traced; the others check other sizes."""
    free_axes: Mapping[str, Mapping[int, str]]
    """For each input, the axes whose length may vary, and their names: `{"signal": {1: "voxels"}}`."""
    tolerance: float = 1e-4
    """The largest difference between ONNX and torch, over the largest output."""


def export_model(folder: Path, card: ModelCard, graphs: Mapping[str, Graph]) -> ModelCard:
    """Writes `folder`, and returns the card with the graphs' digests and the measured disagreement."""
    files = {name: _to_onnx(graph) for name, graph in graphs.items()}
    disagreement = max(_check(name, files[name], graph) for name, graph in graphs.items())
    card = card.model_copy(
        update={
            "graphs": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
            "error": {**card.error, "onnx_against_torch": float(f"{disagreement:.2g}")},
        }
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.onnx").write_bytes(content)
    write_card(folder, card)
    return card


def write_card(folder: Path, card: ModelCard) -> None:
    """Writes the model's `card.json`, over any that is there."""
    (folder / CARD_FILE).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _to_onnx(graph: Graph) -> bytes:
    example = dict(graph.examples[0])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # The exporter warns about its own internals.
        program = torch.onnx.export(
            graph.module.cpu().eval(),
            kwargs=example,
            dynamic_shapes={name: dict(graph.free_axes.get(name, {})) or None for name in example},
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    # The exporter records stack traces, which would publish the trainer's file paths.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    return bytes(program.model_proto.SerializeToString())


def _check(name: str, content: bytes, graph: Graph) -> float:
    session, _ = open_session(content)
    differences = []
    for example in graph.examples:
        with torch.no_grad():
            outputs = graph.module(**example)
        served = session.run(None, {key: value.numpy() for key, value in example.items()})
        for expected, actual in zip([outputs] if torch.is_tensor(outputs) else outputs, served, strict=True):
            reference = expected.numpy()
            differences.append(np.abs(actual - reference).max() / max(np.abs(reference).max(), 1e-30))
    worst = float(np.max(differences))
    if not worst <= graph.tolerance:
        raise SetupError(f"ONNX and torch differ by {worst:.2g} on graph {name}. The model was not written.")
    return worst
