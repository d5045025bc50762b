"""Random anatomy: curved layers of tissue with gradients and texture, and irregular lesions.

A voxel's tissue is a few numbers: the logarithms of its amplitude and of its main time (over the longest
preparation), its short component's share and log time, and the log ratio of each further preparation's time
to the main one.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from scanside_train.neighbours.draws import SIDE, Draws

PREPARATIONS = 3
AMPLITUDE, TIME, SHORT_SHARE, SHORT_TIME, RATIOS = range(5)
"""The rows of a tissue. `RATIOS` is the first of `PREPARATIONS` − 1."""

# By row: the mean and SD over all tissues, and the SD of a change between two that are alike.
_MEANS = (-0.25, -0.05, 0.25, -2.9, 0.0, 0.0)
_SPREADS = (0.35, 0.55, 0.15, 0.6, 0.3, 0.3)
_CHANGES = (0.15, 0.25, 0.1, 0.45, 0.25, 0.25)
_ROWS, _LAYERS, _LESIONS = len(_MEANS), 8, 10
_LAMINA_SHARE = 0.6


class Anatomy(NamedTuple):
    """A batch of patches. Each field is `(patches, rows or 1, SIDE, SIDE)`."""

    tissue: Tensor
    faint: Tensor
    """How much of each voxel is in a structure that is easily lost, from 0 to 1: lesions, and laminae."""
    marks: Tensor
    """±½ in laminae by turns, and 1 in some lesions. A scan adds that much of a faint signal of any shape."""
    inside: Tensor
    """The mask that a user might give: mostly everything."""


def random_anatomy(draws: Draws) -> Anatomy:
    """Draws one set of layers, in some patches partly covered by another, then texture and lesions."""
    # Partial volume: the width of an edge in voxels. Half are sharp.
    edge = torch.where(draws.often(0.5), 0.01, draws.uniform(0.5, 2))
    is_laminated = draws.often(0.25)
    tissue, chosen, parity = _layers(draws, edge, is_laminated)
    other = _layers(draws, edge, draws.often(0.3))[0]
    covered = _step(_distance(draws) - 8, edge) * draws.often(0.4)
    tissue = torch.lerp(tissue, other, covered)
    changes = tissue.new_tensor(_CHANGES)[:, None, None]
    for widths, strongest in (((0.6, 3), 0.25), ((3, 12), 0.5)):
        strength = draws.log_uniform(0.05, strongest, _ROWS) * draws.often(0.6)
        tissue += changes * strength * draws.smooth(draws.log_uniform(*widths), _ROWS)
    lesion, change = _lesions(draws, edge)
    # Some lesions end where their layer does.
    lesion = lesion * torch.where(draws.often(0.4, _LESIONS), chosen, 1)
    tissue += torch.einsum("plxy,plr->prxy", lesion, change)
    inside = torch.where(draws.often(0.15), chosen > 0.5, (covered < 0.5) | draws.often(0.8))
    laminae = is_laminated * parity * (1 - covered)
    faint = torch.maximum(lesion.amax(1, keepdim=True), _LAMINA_SHARE * (laminae != 0))
    marks = torch.where(is_laminated, laminae, lesion[:, :2].amax(1, keepdim=True) * draws.often(0.3))
    return Anatomy(tissue, faint, marks, inside)


def _step(distance: Tensor, edge: Tensor) -> Tensor:
    return (distance / edge + 0.5).clamp(0, 1)


def _distance(draws: Draws) -> Tensor:
    """About the signed distance in voxels from a wavy arc through the patch, straight or tightly bent."""
    angle = draws.uniform(0, 2 * math.pi)
    # Anatomy often runs along the grid.
    angle = torch.where(draws.often(0.15), (angle / (math.pi / 2)).round() * math.pi / 2, angle)
    radius = draws.log_uniform(12, 600)
    to_centre = torch.hypot(draws.x - radius * angle.cos(), draws.y - radius * angle.sin())
    waves = draws.uniform(0, 3) * draws.often(0.75) * draws.smooth(draws.uniform(4, 10))
    return to_centre - radius + waves + draws.uniform(-4, 4)


def _layers(draws: Draws, edge: Tensor, is_laminated: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the tissue of layers 1.5 to 16 voxels thick, a random choice of them, and ±½ in them by turns.

    Laminae are thin layers of one tissue, which differ only a little, and not in brightness.
    """
    distance = _distance(draws)
    means, spreads, changes = (
        distance.new_tensor(row)[:, None, None] for row in (_MEANS, _SPREADS, _CHANGES)
    )
    thickness = torch.where(is_laminated, draws.uniform(2.3, 4.5), draws.log_uniform(2, 10))
    thickness = thickness * draws.log_uniform(0.75, 1.6, _LAYERS)
    # A few patches are one tissue throughout.
    starts = thickness.cumsum(1) - thickness.sum(1, keepdim=True) / 2 + 4 * SIDE * draws.often(0.06)
    own = before = last = means + spreads * draws.normal(_ROWS)
    tissue, chosen = own.expand(-1, -1, SIDE, SIDE), torch.zeros_like(distance)
    parity = torch.zeros_like(distance)
    swing = changes * draws.normal(_ROWS) * draws.often(0.5, _ROWS) * draws.often(0.5)
    swing[:, AMPLITUDE] = 0
    laminae = own + swing * draws.uniform(0.3, 1), own - swing * draws.uniform(0.3, 1)
    swelling = draws.uniform(0, 0.15) * draws.smooth(draws.uniform(3, 8), _LAYERS)
    for layer in range(_LAYERS):
        own = means + spreads * draws.normal(_ROWS)
        # Bone and air.
        own[:, :1] -= draws.often(0.3) * draws.uniform(0.7, 4)
        alike = last + changes * draws.normal(_ROWS) * draws.often(0.5, _ROWS)
        own = torch.where(draws.often(0.2), before, torch.where(draws.often(0.35), alike, own))
        own = torch.where(is_laminated, laminae[layer % 2], own)
        before, last, width = last, own, thickness[:, layer, None]
        depth = distance - starts[:, layer, None] + width * (1 + swelling[:, layer, None])
        slope = 1.2 * changes * draws.normal(_ROWS) * (draws.often(0.5) & ~is_laminated)
        filled = _step(depth, edge)
        tissue = torch.lerp(tissue, own + slope * ((depth / width).clamp(0, 1) - 0.5), filled)
        chosen = torch.lerp(chosen, (draws.often(0.6) & (own[:, :1] > -1)).float(), filled)
        parity = torch.lerp(parity, 0.5 - torch.full_like(parity, layer % 2), filled)
    return tissue, chosen, parity * (distance < starts[:, -1:] + 2)


def _lesions(draws: Draws, edge: Tensor) -> tuple[Tensor, Tensor]:
    """Returns warped ellipses, an image each, and their changes in tissue, `(patches, lesions, rows)`."""
    warp = draws.uniform(0.2, 0.9) * draws.smooth(draws.uniform(2, 4), 2)
    x = draws.x + warp[:, :1] - draws.uniform(-SIDE / 2, SIDE / 2, _LESIONS)
    y = draws.y + warp[:, 1:] - draws.uniform(-SIDE / 2, SIDE / 2, _LESIONS)
    angle, stretch = draws.uniform(0, math.pi, _LESIONS), (0.25 * draws.normal(_LESIONS)).exp()
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    depth = draws.uniform(1.5, 6.5, _LESIONS) - torch.hypot(along * stretch, across / stretch)
    present = draws.uniform(rows=_LESIONS) < draws.uniform(-0.2, 1.2)
    # Most differ in the main time alone, which is the hardest kind to see.
    others = draws.normal(_LESIONS * _ROWS) * draws.often(0.4, _LESIONS * _ROWS)
    change = 1.5 * others.view(-1, _LESIONS, _ROWS) * others.new_tensor(_CHANGES)
    main = torch.zeros_like(change)
    main[..., TIME] = (draws.uniform(0.12, 0.5, _LESIONS) * (2 * draws.often(0.65, _LESIONS) - 1))[..., 0, 0]
    return _step(depth, edge) * present, torch.where(draws.often(0.7, _LESIONS)[..., 0], main, change)
