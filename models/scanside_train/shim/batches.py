"""Random training batches: slices, groups of slices and volumes, under random masks, baselines and limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from scanside.shim.network.inputs import POWER_RATIOS, Samples, graph_inputs, sample_regions
from scanside_train.shim.subjects import Subject

_SUBJECTS_PER_BATCH = 6
# Planes in a region, regions from each subject, and how often.
_REGION_KINDS = [(1, 6, 0.75), (2, 3, 0.1), (None, 1, 0.15)]
_FEWEST_VOXELS = 60

Scalar = TypeVar("Scalar", bound=np.generic)


@dataclass(frozen=True)
class Batch:
    """The network's inputs for several regions, and the points at which its loss is taken."""

    inputs: dict[str, Tensor]
    check_modes: tuple[Tensor, Tensor]
    """The same modes at other voxels than the network sees, so that fitting its own grid gains it nothing."""
    check_share: Tensor


def draw_batch(subjects: Sequence[Subject], rng: np.random.Generator, device: torch.device) -> Batch:
    """Returns random regions of one kind (slices, pairs or volumes) from subjects with one channel count."""
    channels = subjects[int(rng.integers(len(subjects)))].channels
    alike = [subject for subject in subjects if subject.channels == channels]
    planes, count, _ = _REGION_KINDS[rng.choice(len(_REGION_KINDS), p=[kind[2] for kind in _REGION_KINDS])]
    seen, unseen, baselines = [], [], []
    # Many channels cost more a region, so their batches are smaller.
    for index in rng.integers(len(alike), size=-(-_SUBJECTS_PER_BATCH * 8 // max(channels, 8))):
        b1, mask, baseline = _vary(alike[index], rng)
        regions = _draw_regions(mask, planes, count, rng)
        shift = rng.random()
        seen.append(sample_regions(b1, mask, regions, baseline, shift))
        unseen.append(sample_regions(b1, mask, regions, baseline, shift + 0.37, density=2 if planes else 1))
        baselines += [baseline] * count
    inputs, mode_weights = graph_inputs(_join(seen), np.array(baselines), _draw_limits(len(baselines), rng))
    check = _join(unseen)
    modes = mode_weights @ check.maps.mT
    return Batch(
        {name: torch.tensor(values, device=device) for name, values in inputs.items()},
        (torch.tensor(modes.real, device=device), torch.tensor(modes.imag, device=device)),
        torch.tensor(check.share, device=device),
    )


def _vary(
    subject: Subject, rng: np.random.Generator
) -> tuple[NDArray[np.complex64], NDArray[np.bool_], NDArray[np.complex128]]:
    """Returns the maps, mask and baseline, turned and mirrored; often with a smaller mask or mistuned."""
    order = (*rng.permutation(2), 2)
    if min(subject.mask.shape) > 1 and rng.random() < 0.4:
        order = tuple(rng.permutation(3))
    mirrored = tuple(np.flatnonzero(rng.random(2) < 0.5).tolist())
    b1, mask = (
        np.flip(subject.b1.transpose(*order, 3), mirrored),
        np.flip(subject.mask.transpose(order), mirrored),
    )
    if rng.random() < 0.3:
        axes = np.ix_(*(np.linspace(-1, 1, length) * (length > 1) for length in mask.shape))
        radius = sum(((axis - rng.normal(0, 0.15)) / rng.uniform(0.45, 1.0)) ** 2 for axis in axes)
        smaller = mask & (radius < 1)
        mask = smaller if np.count_nonzero(smaller) > 0.1 * np.count_nonzero(mask) else mask
    spread = rng.choice([0, 0.2, 0.5], p=[0.55, 0.3, 0.15])
    mistuning = np.exp(
        spread * (0.5 * rng.normal(size=subject.channels) + 1j * rng.normal(size=subject.channels))
    )
    return b1, mask, subject.baseline * mistuning


def _draw_regions(
    mask: NDArray[np.bool_], planes: int | None, count: int, rng: np.random.Generator
) -> list[list[int]]:
    voxels = mask.sum((0, 1))
    slices = np.flatnonzero(voxels >= min(_FEWEST_VOXELS, voxels.max()))
    if planes is None:
        first, last = (rng.random(2) * 0.4 * len(slices)).astype(int)
        return [slices[first : len(slices) - last].tolist()]
    return [sorted(rng.choice(slices, planes).tolist()) for _ in range(count)]


def _draw_limits(count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """The default limit, no limit, or any other."""
    lowest, lifted = POWER_RATIOS
    others = np.exp(rng.uniform(np.log(lowest), np.log(12), count))
    return np.choose(rng.choice(3, count, p=[0.5, 0.25, 0.25]), [2.0, lifted, others])


def _join(parts: Sequence[Samples]) -> Samples:
    """One batch, in which regions with fewer planes are padded with points that count for nothing."""
    points = max(part.share.shape[1] for part in parts)

    def join(arrays: list[NDArray[Scalar]]) -> NDArray[Scalar]:
        joined = np.zeros((len(arrays), len(arrays[0]), points, *arrays[0].shape[2:]), arrays[0].dtype)
        for padded, array in zip(joined, arrays, strict=True):
            padded[:, : array.shape[1]] = array
        return joined.reshape(-1, *joined.shape[2:])

    return Samples(join([part.maps for part in parts]), join([part.share for part in parts]))
