import numpy as np
import pytest
import torch

from scanside.errors import InputError, SetupError
from scanside.runtime.cards import ModelCard
from scanside.runtime.networks import Network
from scanside_train.checkpoints import load_checkpoint, save_checkpoint
from scanside_train.export import Graph, export_model

CARD = ModelCard(name="toy", command="none", seed=0, data="none", error={})


class Doubler(torch.nn.Module):
    def forward(self, values):
        return 2 * values


class ChangesWhenExported(torch.nn.Module):
    def forward(self, values):
        return values * (2 if torch.onnx.is_in_onnx_export() else 3)


def graph(module):
    return Graph(module, [{"values": torch.ones(n, 2)} for n in (3, 5)], {"values": {0: "rows"}})


def test_an_exported_model_is_served_and_holds_no_paths(tmp_path):
    card = export_model(tmp_path, CARD, {"main": graph(Doubler())})
    network = Network(tmp_path)
    assert network.card == card
    assert network.run("main", values=np.full((7, 2), 4, np.float32))[0].tolist() == [[8, 8]] * 7
    assert b".py" not in (tmp_path / "main.onnx").read_bytes()


def test_a_model_that_onnx_runs_differently_is_not_written(tmp_path):
    with pytest.raises(SetupError, match="differ"):
        export_model(tmp_path / "toy", CARD, {"main": graph(ChangesWhenExported())})
    assert not (tmp_path / "toy").exists()


def test_a_checkpoint_resumes_only_its_own_recipe(tmp_path):
    path = tmp_path / "run.pt"
    assert load_checkpoint(path, {"seed": 1}) is None
    save_checkpoint(path, {"seed": 1}, {"step": 7})
    assert load_checkpoint(path, {"seed": 1}) == {"step": 7}
    with pytest.raises(InputError, match="another seed"):
        load_checkpoint(path, {"seed": 2})
    path.write_bytes(b"something else")
    with pytest.raises(InputError, match="not a scanside checkpoint"):
        load_checkpoint(path, {"seed": 1})
