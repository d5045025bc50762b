"""Trains the staged network without labels: the loss is the cost of its best proposal's field."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scanside.runtime.cards import model_folders
from scanside.shim.network.proposer import ANY_COIL
from scanside.shim.sqp.cost import NULL_LEVEL, NULL_WEIGHT
from scanside_train.checkpoints import load_checkpoint, save_checkpoint
from scanside_train.export import Graph
from scanside_train.shim.batches import Batch, draw_batch
from scanside_train.shim.staged import PROPOSALS, STAGES, Modes, StagedNetwork
from scanside_train.shim.subjects import Split, Subject

NEW_RATE, FINE_TUNING_RATE = 4e-3, 1e-3
WEIGHTS_FILE = "weights.pt"
"""Beside the ONNX graph, for fine-tuning to start from."""
_SHAPE = {"stages": STAGES, "proposals": PROPOSALS}
_STEPS_PER_CHECK, _VALIDATION_BATCHES = 250, 60
# The cost is compared on a log scale above this, so that neither easy nor hard regions rule the gradient.
_EASY_COST = 0.1
_OVER_POWER_WEIGHT = 0.5
# Only the best proposal is used; a little pull on the others keeps them alive.
_OTHER_PROPOSALS_WEIGHT = 0.1


def save_weights(network: StagedNetwork, folder: Path) -> None:
    """Saves the torch weights in a model's folder, for fine-tuning."""
    save_checkpoint(folder / WEIGHTS_FILE, _SHAPE, network.state_dict())


def shipped_network() -> StagedNetwork:
    """Returns the network for any coil, with the weights that are being served."""
    network = StagedNetwork()
    network.load_state_dict(load_checkpoint(model_folders()[ANY_COIL] / WEIGHTS_FILE, _SHAPE) or {})
    return network


def losses(network: StagedNetwork, batch: Batch) -> Tensor:
    """Returns `(regions, proposals)`: ln(√cost + 0.1) + 0.5 max(0, ln(power / limit)).

    The cost is the solver's `uniform` one, taken at the batch's check points.
    """
    amplitudes = network(**batch.inputs)
    modes = Modes(*batch.check_modes, batch.check_share)
    size = modes.field(amplitudes)[2]
    mean = modes.mean(size)
    field = size / mean
    cost = modes.mean((field - 1).square() + NULL_WEIGHT * (NULL_LEVEL - field).relu().square())
    power = (amplitudes / mean).square() @ batch.inputs["mode_power"].mT
    excess = (power / batch.inputs["limit"]).clamp(min=1).log()
    loss: Tensor = (cost.sqrt() + _EASY_COST).log() + _OVER_POWER_WEIGHT * excess
    return loss[..., 0]


def train_staged(
    network: StagedNetwork,
    split: Split,
    steps: int,
    rate: float,
    seed: int,
    checkpoint: Path,
    recipe: Mapping[str, object],
) -> None:
    """Trains with Adam, whose rate rises to `rate` and then falls linearly. Resumes from `checkpoint`.

    Leaves `network` with the weights that did best on the validation subjects, its first ones included.
    """
    device = network.first_log_price.device
    rng = np.random.default_rng(seed)
    validation = [draw_batch(split.validation, rng, device) for _ in range(min(_VALIDATION_BATCHES, steps))]
    optimiser = torch.optim.Adam(network.parameters(), rate, betas=(0.9, 0.98), fused=True)

    @torch.no_grad()
    def assess(step: int) -> dict[str, Any]:
        loss = torch.cat([losses(network, batch).amin(1) for batch in validation]).mean().item()
        print(f"Step {step} of {steps}: validation loss {loss:.4f}", flush=True)
        return {"loss": loss, "weights": deepcopy(network.state_dict())}

    if saved := load_checkpoint(checkpoint, recipe):
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
    done, best = (saved["step"], saved["best"]) if saved else (0, assess(0))
    for step in range(done + 1, steps + 1):
        optimiser.param_groups[0]["lr"] = rate * min(20 * step / steps, 1.0 - (step - 1) / steps)
        each = losses(network, draw_batch(split.training, np.random.default_rng([seed, step]), device))
        optimiser.zero_grad()
        (each.amin(1) + _OTHER_PROPOSALS_WEIGHT * each.mean(1)).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.3)
        optimiser.step()
        if step % _STEPS_PER_CHECK == 0 or step == steps:
            best = min(best, assess(step), key=lambda outcome: outcome["loss"])
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            save_checkpoint(checkpoint, recipe, state | {"step": step, "best": best})
    network.load_state_dict(best["weights"])


def graphs(network: StagedNetwork, subjects: Sequence[Subject]) -> dict[str, Graph]:
    """Returns the network for export, by file name, with example inputs drawn from these subjects."""
    rng, cpu = np.random.default_rng(0), torch.device("cpu")
    examples = [draw_batch(subjects, rng, cpu).inputs for _ in range(8)]
    # An axis is fixed if the traced example has one plane, so the largest goes first.
    examples.sort(key=lambda example: -example["share"].shape[1])
    modes, amplitudes = {0: "regions", 1: "modes", 2: "points"}, {0: "regions", 2: "amplitudes"}
    free_axes = {
        "modes_real": modes,
        "modes_imaginary": modes,
        "share": {0: "regions", 1: "points"},
        "start": amplitudes,
        "mode_power": amplitudes,
        "limit": {0: "regions"},
    }
    # Rounding differences grow through the stages where a field has a null.
    return {"propose": Graph(network, examples, free_axes, tolerance=5e-3)}
