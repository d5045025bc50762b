"""How well images match the reference, and which way they must move to match it better.

Within a patch, an image is taken to be a linear function of the reference, with a slope of either sign. That
is exact where two tissues meet, whatever their decay, and blind to coil shading. The measure is the sum
of `-log(1 - correlation²)` over patches: their mutual information, were they Gaussian.

Only the reference's gradient multiplies the misfit. An image's own noise, which interpolation smooths
more at some offsets than at others, thus cannot pull the answer.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.motion.grid import Floats
from scanside.t1rho.motion.patches import Patches, Samples

SIGNIFICANT = 4.0
"""In standard errors."""
_MISFIT_FLOOR = 0.001
"""Keeps a few near-perfect patches from outweighing the rest."""
_LEAST_CURVATURE = 0.2
"""Of the curvature that a perfect match would have. Far from the match the measured one is no guide."""
_DAMPING = 1e-3
_CLEAR_CELLS = 0.6
"""More than differences of contrast tend to feign, in one region or on a coarse level."""
_LEAST_REGION_SHARE = 0.25
_CHANCE_AGREEMENT = 0.33
"""Without regard to sign: where contrast has turned over, edges that coincide have a negative agreement."""
_SMOOTHER_THAN_NOISE = 1.4


@dataclass(frozen=True)
class Step:
    """A Newton step, in cells. Leading axes are those of the images and regions."""

    change: Floats
    error: Floats
    """The standard error of the step along its own direction, from the scatter between patches."""

    @property
    def length(self) -> Floats:
        length: Floats = np.linalg.norm(self.change, axis=-1)
        return length

    @property
    def is_clear(self) -> NDArray[np.bool_]:
        return self.length > np.maximum(_CLEAR_CELLS, SIGNIFICANT * self.error)


@dataclass(frozen=True)
class Match:
    """Per image and patch. A patch that is flat or not finite has 0 throughout."""

    patches: Patches
    smoothness: Samples
    """`(2, images, patches)`, of the reference and of the image."""
    information: Floats
    agreement: Floats
    """The correlation of the two gradient fields, which is near 0 unless edges coincide."""
    pull: Floats
    """`(images, patches, 3)`: the measure's slope against a shift."""
    curvature: Floats
    """`(images, patches, 3, 3)`."""

    @property
    def mean_agreement(self) -> Floats:
        mean: Floats = self.agreement.sum(1) / np.count_nonzero(self.information, axis=1)
        return mean

    def both_show_anatomy(self) -> NDArray[np.bool_]:
        return np.logical_and(*self.smoothness.sum(2) > 0)

    def has_stray_region(self) -> NDArray[np.bool_]:
        """Whether some region pulls away from the rest, or has anatomy whose edges miss the reference's."""
        regions = self.patches.regions
        sums = np.matvec(regions, np.stack([self.agreement, np.abs(self.agreement), self.information != 0]))
        signed, unsigned = sums[:2] / sums[2]
        missed = (signed < _LEAST_REGION_SHARE * self.mean_agreement[:, None]) & (
            unsigned < _CHANCE_AGREEMENT
        )
        missed &= (np.matvec(regions, self.smoothness) > 0).all(0)
        stray: NDArray[np.bool_] = (missed | self._regional_steps().is_clear).any(1)
        return stray

    def rigid_curvature(self) -> Floats:
        jacobian = self.patches.jacobian
        curvature: Floats = (jacobian.mT @ self.curvature @ jacobian).sum(1)
        return curvature

    def rigid_step(self) -> Step:
        """In the patches' modes."""
        pulls = np.einsum("npi,pik->npk", self.pull, self.patches.jacobian)
        return _newton(self.rigid_curvature(), pulls.sum(1), pulls.mT @ pulls * self.patches.crowding)

    def _regional_steps(self) -> Step:
        """The shift of each region on its own."""
        regions = self.patches.regions
        scatter = self.pull[..., None] * self.pull[..., None, :] * self.patches.crowding
        sums = regions @ np.stack([self.curvature, scatter]).reshape(2, *self.information.shape, 9)
        curvature, scatter = sums.reshape(*sums.shape[:-1], 3, 3)
        return _newton(curvature, regions @ self.pull, scatter)


class Template:
    """The reference's side of the measure."""

    def __init__(self, patches: Patches, samples: Samples) -> None:
        self.patches = patches
        fields = _fields(samples[None])[0]
        values, gradients = fields[0], fields[1:]
        fields /= np.sqrt(np.einsum("cp,cp->p", values, values))
        # What a change of contrast explains as well as a shift does says nothing of the shift.
        gradients -= np.einsum("icp,cp->ip", gradients, values)[:, None] * values
        self._fields = fields
        self._smoothness = _smoothness(samples[None])
        self._sharpness = np.einsum("icp,jcp->ijp", gradients, gradients)

    def match(self, samples: Samples, ignored: NDArray[np.bool_]) -> Match:
        """Of `(images, *size, patches)`, without the `(images, patches)` that are ignored."""
        fields = _fields(samples)
        energy = np.einsum("nicp,nicp->nip", fields, fields)
        products = np.einsum("icp,njcp->nijp", self._fields, fields) / np.sqrt(energy[:, None, None, 0])
        correlation = products[:, 0, 0]
        weight = 1 / (1 + _MISFIT_FLOOR - correlation**2)
        pull = (weight * correlation)[:, None] * products[:, 1:, 0]

        # Noise adds to the product of a gradient with itself, but not to that of two images' gradients.
        shared = (products[:, 1:, 1:] + products[:, 1:, 1:].swapaxes(1, 2)) / 2
        ideal = correlation[:, None, None] * self._sharpness
        curvature = (weight * correlation)[:, None, None] * (shared + _LEAST_CURVATURE * (ideal - shared))
        sharpness = np.trace(self._sharpness) * energy[:, 1:].sum(1) / energy[:, 0]
        agreement = np.trace(shared, axis1=1, axis2=2) / np.sqrt(sharpness)

        usable = np.isfinite(agreement + weight) & ~ignored
        measures = (np.log(weight * (1 + _MISFIT_FLOOR)), agreement, pull, curvature)
        kept = (np.where(usable, np.moveaxis(measure, 0, -2), 0).astype(np.float64) for measure in measures)
        smoothness = np.where(usable, np.broadcast_arrays(self._smoothness, _smoothness(samples)), 0)
        return Match(self.patches, smoothness, *(np.moveaxis(measure, (-2, -1), (0, 1)) for measure in kept))


def _fields(samples: Samples) -> Samples:
    """Value and gradient midway between voxels, less their patch means: `(images, 4, cells, patches)`."""
    value = samples - samples[:, :1, :1, :1]  # So that a flat patch is exactly flat.
    fields = [value]
    for axis in (1, 2, 3):
        if samples.shape[axis] == 1:
            fields.append(np.zeros_like(fields[0]))
            continue
        ahead, behind = ((slice(None),) * axis + (part,) for part in (slice(1, None), slice(-1)))
        difference = fields[0][ahead] - fields[0][behind]
        difference *= 2
        fields = [*(field[ahead] + field[behind] for field in fields), difference]
    stacked = np.stack(fields, axis=1).reshape(len(samples), 4, -1, samples.shape[-1])
    stacked -= stacked.mean(2, keepdims=True)
    return stacked


def _smoothness(samples: Samples) -> Samples:
    """Per image and patch. Over 0 if far voxels differ more than neighbours do: anatomy, and not noise."""
    lines = np.moveaxis(samples, 1 + int(np.argmax(samples.shape[1:4])), 0)
    neighbours = (np.abs(lines[1] - lines[0]) + np.abs(lines[-1] - lines[-2])) / 2
    excess: Samples = (np.abs(lines[-1] - lines[0]) - _SMOOTHER_THAN_NOISE * neighbours).sum((1, 2))
    return excess


def _newton(curvature: Floats, pull: Floats, scatter: Floats) -> Step:
    values, vectors = np.linalg.eigh(curvature)
    values = np.abs(values)
    values += _DAMPING * values.max(-1, keepdims=True) + 1e-9
    inverse = vectors / values[..., None, :] @ vectors.mT
    change = -np.matvec(inverse, pull)
    along = np.matvec(inverse, change / (np.linalg.norm(change, axis=-1, keepdims=True) + 1e-30))
    return Step(change, np.sqrt(np.abs(np.vecdot(along, np.matvec(scatter, along)))))
