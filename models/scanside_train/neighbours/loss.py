"""What the network is judged by: the error in the shape of each voxel's pooled curve."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from scanside.t1rho.neighbours.inputs import COMPONENTS
from scanside_train.neighbours.network import OFFSETS, NeighbourNetwork, Seen
from scanside_train.neighbours.scans import Scans

# The main time shows in the first components, and a second pool or preparation in the later ones.
_MAIN = 2
# What an error costs in the later components, where it is mostly noise that moves a fit little.
_LATE_ERROR = 0.2
# λ at a caution of 1, in plain tissue and in faint structures.
_PLAIN_BIAS, _FAINT_BIAS = 0.7, 12.0
_DENOISING_WEIGHT = 0.2
_USUAL_LOSS = 2.0
_COVERAGE, INTERVAL, _COVERAGE_WEIGHT = 0.95, 1.96, 0.1


class Pooled(NamedTuple):
    """The outcome of pooling the judged voxels. Each field is `(patches, components or 1, voxels)`, in σ."""

    error: Tensor
    bias: Tensor
    """The error that the same weights would leave without noise."""
    standard_error: Tensor
    """As a fit would state it, for the second component, which follows the main time."""


def shape_error(signals: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Returns g × signals − truth, and the gain g that leaves no error along the truth."""
    power = truth.square().sum(1, keepdim=True) + 1e-3
    gain = power / torch.maximum((signals * truth).sum(1, keepdim=True), 0.2 * power)
    return gain * signals - truth, gain


def see(network: NeighbourNetwork, scans: Scans) -> Seen:
    """Shows the network what a fit would: the components that the protocol has, over an inexact σ."""
    return network.see(scans.noisy * scans.shown, scans.usable, scans.correlation[..., 1])


def judged(images: Tensor, scans: Scans) -> Tensor:
    """Returns `(patches, rows, voxels)`: the values at the voxels that are judged."""
    index = scans.judged[..., None].expand(-1, -1, images.shape[1])
    return images.flatten(2).mT.gather(1, index).mT


def pool(network: NeighbourNetwork, seen: Seen, scans: Scans) -> Pooled:
    """Pools the judged voxels with the network's weights, as `scanside.t1rho.neighbours.pooling` does."""
    state, denoised, guide = (judged(each, scans) for each in seen)
    chosen = network.choose(state[..., None], denoised[..., None], scans.caution)
    weights, sharpness, doubt = (each[..., 0].mT for each in chosen)
    apart = (_neighbours(seen.guide, scans) - guide.mT[:, :, None]).square()
    unlike = (1 + (apart @ sharpness[..., None])[..., 0]).square()
    around = _neighbours(torch.cat([scans.usable, scans.noisy, scans.clean], 1), scans)
    is_own = torch.arange(len(OFFSETS) ** 2, device=weights.device) == len(OFFSETS) ** 2 // 2
    weights = torch.where(is_own, 1, weights * around[..., 0] / unlike.square())
    weights = weights / weights.sum(-1, keepdim=True)
    means, truth = (weights[:, :, None] @ around)[:, :, 0, 1:].mT, judged(scans.clean, scans)
    (error, gain), (bias, _) = (shape_error(mean, truth) for mean in means.chunk(2, 1))
    with torch.no_grad():
        places = torch.tensor(OFFSETS, device=weights.device)
        across, along = scans.correlation[..., (places[:, None] - places).abs()].unbind(1)
        between = (across[:, :, None, :, None] * along[:, None, :, None, :]).flatten(3).flatten(1, 2)
        share = ((weights @ between) * weights).sum(-1)[:, None]
        noise = gain * share.clamp(min=1e-4).sqrt() / scans.shown[:, :1, 0]
    return Pooled(error, bias, noise * (1 + doubt.mT))


def loss(network: NeighbourNetwork, scans: Scans) -> Tensor:
    """Returns the mean of √(error² + λ bias²), where λ is larger in faint structures and with more caution.

    Two small terms are added: the error of the network's own estimate, from which it learns sooner to compare
    voxels; and a quantile (pinball) loss, which is least where 1.96 standard errors cover 95% of the errors.
    """
    seen = see(network, scans)
    error, bias, standard_error = pool(network, seen, scans)
    strictness = _PLAIN_BIAS + (_FAINT_BIAS - _PLAIN_BIAS) * judged(scans.faint, scans)
    is_late = (torch.arange(COMPONENTS, device=error.device) >= _MAIN)[:, None]
    caution = torch.where(is_late, scans.caution[:, 1:, None], scans.caution[:, :1, None])
    squares = torch.where(is_late, _LATE_ERROR, 1) * error.square() + caution * strictness * bias.square()
    each = (squares.sum(1) + 1e-4).sqrt()
    beyond = error[:, 1].detach().abs() - INTERVAL * standard_error[:, 0]
    pinball = torch.maximum(_COVERAGE * beyond, (_COVERAGE - 1) * beyond)
    by_patch = (each + _COVERAGE_WEIGHT * pinball).mean(1)
    # Early on, patches of high SNR have huge errors, which would teach the network never to pool.
    excess = (by_patch.detach() / _USUAL_LOSS).clamp(min=1)
    misses = ((seen.denoised - scans.clean * scans.shown).square().sum(1, keepdim=True) + 1e-4).sqrt()
    denoising = (misses * scans.importance).sum() / scans.importance.sum()
    return (by_patch / excess * scans.importance.any(-1).any(-1)[:, 0]).mean() + _DENOISING_WEIGHT * denoising


def _neighbours(images: Tensor, scans: Scans) -> Tensor:
    """Returns `(patches, voxels, neighbours, rows)`: the values around each judged voxel, 0 off the patch."""
    reach, (patches, rows, _, side) = max(OFFSETS), images.shape
    padded, wide = functional.pad(images.permute(0, 2, 3, 1), (0, 0, *[reach] * 4)), side + 2 * reach
    steps = torch.tensor(OFFSETS, device=images.device) + reach
    first = torch.arange(patches, device=images.device)[:, None] * wide + scans.judged // side
    index = (first * wide + scans.judged % side)[..., None] + (wide * steps[:, None] + steps).flatten()
    return padded.reshape(-1, rows).index_select(0, index.flatten()).view(*index.shape, rows)
