import hashlib
import shutil

import pytest

from scanside.errors import SetupError
from scanside.runtime.cards import SHIPPED_MODELS, read_card
from scanside.runtime.networks import load_network


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(SHIPPED_MODELS / "t1rho-mono", tmp_path / "t1rho-mono")


def test_naming_the_model_instead_of_its_parent_is_refused(model, site):
    site(models=model)
    with pytest.raises(SetupError, match="is one model"):
        load_network("t1rho-mono")


def test_a_misnamed_folder_is_refused(model, site):
    site(models=model.rename(model.with_name("t1rho_mono")).parent)
    with pytest.raises(SetupError, match="names it t1rho-mono"):
        load_network("t1rho-mono")


def test_a_graph_must_match_its_card_and_load(model, site):
    site(models=model.parent)
    card = read_card(model)
    graph = next(iter(card.graphs))
    (model / f"{graph}.onnx").write_bytes(b"no graph")
    with pytest.raises(SetupError, match="not the file that its card describes"):
        load_network("t1rho-mono")
    card.graphs[graph] = hashlib.sha256(b"no graph").hexdigest()
    (model / "card.json").write_text(card.model_dump_json())
    with pytest.raises(SetupError, match="cannot load"):
        load_network("t1rho-mono")


def test_a_card_from_a_later_format_is_refused(model, site):
    site(models=model.parent)
    (model / "card.json").write_text(
        read_card(model).model_copy(update={"format_version": 2}).model_dump_json(warnings=False)
    )
    with pytest.raises(SetupError, match="format_version"):
        load_network("t1rho-mono")


def test_a_models_folder_with_no_model_in_it_is_refused(tmp_path, site):
    site(models=tmp_path)
    with pytest.raises(SetupError, match="holds no model's folder"):
        load_network("t1rho-mono")
