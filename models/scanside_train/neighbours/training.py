"""The training loop. Each batch follows from the seed and its step, so a resumed run sees the same ones."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import torch

from scanside.errors import SetupError
from scanside_train.checkpoints import load_checkpoint, save_checkpoint
from scanside_train.neighbours.loss import loss
from scanside_train.neighbours.network import NeighbourNetwork
from scanside_train.neighbours.recipe import Recipe
from scanside_train.neighbours.scans import Scanner

TRAINING, TESTING = 1, 2
"""The streams of random numbers."""
_PEAK_RATE, _WARM_UP_STEPS, _FALLING_SHARE = 4e-3, 100, 0.7
# Many batches are simulated at once, so that the scans of one anatomy fall into different ones.
_PATCHES_AT_ONCE, _STEPS_PER_CHECKPOINT = 256, 500


class Trained(NamedTuple):
    """A network on the CPU, and the seconds that its training took on each device, by name."""

    network: NeighbourNetwork
    seconds: dict[str, float]


def train(recipe: Recipe, checkpoint: Path, device: torch.device) -> Trained:
    """Trains with Muon for the hidden layers and Adam for the rest. Resumes from `checkpoint`.

    The rate rises for 100 steps, holds, and falls linearly to 0 over the last 70% of them.
    """
    torch.manual_seed(recipe.seed)
    network = NeighbourNetwork().to(device)
    hidden = network.hidden_weights()
    others = [each for each in network.parameters() if all(each is not other for other in hidden)]
    optimisers: tuple[torch.optim.Optimizer, ...] = (
        torch.optim.Muon(hidden, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, betas=(0.9, 0.99), fused=True),
    )
    parts: tuple[torch.nn.Module | torch.optim.Optimizer, ...] = (network, *optimisers)
    step, seconds = 0, {}
    if saved := load_checkpoint(checkpoint, recipe.model_dump()):
        step, seconds = saved["step"], saved["seconds"]
        for part, state in zip(parts, saved["parts"], strict=True):
            part.load_state_dict(state)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    scanner, together = Scanner(recipe.seed, device), _PATCHES_AT_ONCE // recipe.patches
    while step < recipe.steps:
        began = time.perf_counter()
        losses: list[torch.Tensor] = []
        while step < recipe.steps and len(losses) < _STEPS_PER_CHECKPOINT:
            count = min(together, recipe.steps - step)
            for scans in scanner.scan(count * recipe.patches, TRAINING, step).split(recipe.patches):
                share = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / recipe.steps) / _FALLING_SHARE)
                network.zero_grad()
                value = loss(network, scans)
                value.backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                for optimiser in optimisers:
                    optimiser.param_groups[0]["lr"] = _PEAK_RATE * share
                    optimiser.step()
                losses.append(value.detach())
                step += 1
        if not math.isfinite(mean := torch.stack(losses).mean().item()):
            raise SetupError(f"Training diverged before step {step}. Try another seed.")
        seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - began
        states = [part.state_dict() for part in parts]
        save_checkpoint(checkpoint, recipe.model_dump(), {"step": step, "seconds": seconds, "parts": states})
        print(f"Step {step} of {recipe.steps} on {name}: loss {mean:.4f}", flush=True)
    return Trained(network.cpu().eval(), seconds)
