"""From a recipe to a served model: trains the network, measures it as served, and writes it with its card."""

import math
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from scanside.runtime.cards import ModelCard
from scanside.shim.network.paper import PLANES
from scanside.shim.network.proposer import Serves
from scanside_train.device import training_device
from scanside_train.export import Graph, export_model, write_card
from scanside_train.served_models import serving
from scanside_train.shim import paper, staged_training
from scanside_train.shim.assessment import Score, score
from scanside_train.shim.cohort import identity
from scanside_train.shim.recipe import PAPER_EPOCHS, Recipe
from scanside_train.shim.staged import StagedNetwork
from scanside_train.shim.subjects import Subject, split_subjects

_NEW_STEPS, _FINE_TUNING_STEPS = 6000, 1000


class Release:
    """One run of `scanside-train shim`, over subjects that it splits for training, validation and test."""

    def __init__(self, recipe: Recipe, name: str, subjects: list[Subject], what: str) -> None:
        """`what` says in words what the subjects are."""
        self._recipe = recipe
        self._split = split_subjects(subjects, recipe.seed)
        self._identity = identity(recipe, subjects)
        self._name = name
        self._data = (
            f"{what}, {self._split.describe()}. The errors are of the test subjects' slices, as served under "
            "the default limits, or with no_limit under none: the mean CoV, and the fraction that have nulls."
        )

    def train(self, output: Path) -> ModelCard:
        """Writes the model to its folder under `output`, and returns its card with the test errors."""
        checkpoints = output / f".{self._name}-checkpoints"
        with TemporaryDirectory() as temporary:
            folder = Path(temporary) / self._name
            train = self._train_paper if self._recipe.network == "paper" else self._train_staged
            card, scores = train(folder, checkpoints)
            with serving(folder.parent):
                for method in ("cnn", "mls"):
                    scores[method], scores["baseline"] = score(self._split.test, method=method)
                    unlimited = score(self._split.test, method=method, max_power_ratio=math.inf)
                    scores[f"{method}_no_limit"] = unlimited[0]
            for name, figures in scores.items():
                card.error |= {f"{key}_{name}": round(value, 4) for key, value in figures._asdict().items()}
            write_card(folder, card)
            shutil.copytree(folder, output / self._name, dirs_exist_ok=True)
        shutil.rmtree(checkpoints)
        return card

    def _train_staged(self, folder: Path, checkpoints: Path) -> tuple[ModelCard, dict[str, Score]]:
        recipe = self._recipe
        torch.manual_seed(recipe.seed)
        if recipe.for_any_coil:
            network, steps, rate = StagedNetwork(), _NEW_STEPS, staged_training.NEW_RATE
            self._export_staged(network, folder)
            before = {"untrained": self._score_served(folder.parent)}
        else:
            with serving(None):
                network = staged_training.shipped_network()
            steps, rate = _FINE_TUNING_STEPS, staged_training.FINE_TUNING_RATE
            before = {"shipped": self._score_served(None)}
        staged_training.train_staged(
            network.to(training_device()),
            self._split,
            recipe.steps or steps,
            rate,
            recipe.seed,
            checkpoints / "staged",
            self._identity,
        )
        return self._export_staged(network, folder), before

    def _train_paper(self, folder: Path, checkpoints: Path) -> tuple[ModelCard, dict[str, Score]]:
        preprocessing = paper.Preprocessing.of(self._split.training)
        subjects = [preprocessing.apply(subject) for subject in self._split.training]
        epochs, graphs = self._recipe.epochs or PAPER_EPOCHS, {}
        for variant in PLANES:
            samples = paper.samples_of(subjects, variant, preprocessing.scale)
            print(f"Training the {variant} network on {len(samples)} samples", flush=True)
            network = paper.train_paper(
                variant,
                samples,
                preprocessing,
                epochs,
                self._recipe.seed,
                checkpoints / variant,
                self._identity,
            )
            graphs[variant] = network.graph(samples)
        voxel_mm = self._split.training[0].voxel_mm
        assert voxel_mm is not None
        serves = Serves(architecture="paper", voxel_mm=(voxel_mm[0], voxel_mm[1]))
        return self._export(folder, serves, graphs), {"shipped": self._score_served(None)}

    def _export_staged(self, network: StagedNetwork, folder: Path) -> ModelCard:
        graphs = staged_training.graphs(network.cpu(), self._split.validation)
        staged_training.save_weights(network, folder)
        return self._export(folder, Serves(architecture="staged"), graphs)

    def _export(self, folder: Path, serves: Serves, graphs: dict[str, Graph]) -> ModelCard:
        card = ModelCard(
            name=self._name,
            command=self._recipe.command("shim"),
            seed=self._recipe.seed,
            data=self._data,
            error={},
            serves=serves.model_dump(mode="json", exclude_unset=True),
        )
        return export_model(folder, card, graphs)

    def _score_served(self, models: Path | None) -> Score:
        with serving(models):
            return score(self._split.test, method="cnn")[0]
