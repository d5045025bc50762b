"""How well images match the reference, and which way they must move to match it better.

Within a patch, an image is taken to be a linear function of the reference, with a slope of either sign. That
is exact where two tissues meet, whatever their decay, and blind to coil shading. The measure is the sum
of `-log(1 - correlation²)` over patches: their mutual information, were they Gaussian.

Only the reference's gradient multiplies the misfit. An image's own noise, which interpolation smooths
more at some offsets than at others, thus cannot pull the answer.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scanside.t1rho.motion.grid import Doubles
from scanside.t1rho.motion.patches import Patches, Samples

SIGNIFICANT = 4.0
"""In standard errors."""
_MISFIT_FLOOR = 0.001
"""Keeps a few near-perfect patches from outweighing the rest."""
_LEAST_CURVATURE = 0.2
"""Of the curvature that a perfect match would have. Far from the match the measured one is no guide."""
_DAMPING = 1e-3
_NONE = np.float64(0)
"""Also lifts the sums over patches to double precision."""
_CLEAR_CELLS = 0.6
"""More than differences of contrast tend to feign, in one region or on a coarse level."""
_TURNED_OVER = -0.8
"""Gradients opposed this well are one edge whose contrast has turned over, and seldom chance."""
LEAST_AGREEMENT = 0.15
"""Below it, edges cannot be said to coincide."""
_LEAST_REGION_SHARE = 0.25
_FAR_BETTER = 1.4
_CHANCE_AGREEMENT = 0.33
"""Without regard to sign, since noisy edges whose contrast has turned over cancel the others."""
_SMOOTHER_THAN_NOISE = 2.5
_FEWEST_WITH_ANATOMY = 6
_NOISE_PATCH_WEIGHT = 0.05
_LEAST_FACING = 0.02
"""So that an axis which no edge faces, such as a cylinder's, is judged by all of them."""


@dataclass(frozen=True)
class Step:
    """A Newton step, in cells. Leading axes are those of the images and regions."""

    change: Doubles
    error: Doubles
    """The standard error of the step along its own direction, from the scatter between patches."""

    @property
    def length(self) -> Doubles:
        length: Doubles = np.linalg.norm(self.change, axis=-1)
        return length

    @property
    def is_clear(self) -> NDArray[np.bool_]:
        return self.length > np.maximum(_CLEAR_CELLS, SIGNIFICANT * self.error)


@dataclass(frozen=True)
class Match:
    """Per image and patch. A patch that is flat or not finite has 0 throughout."""

    template: "Template"
    anatomy: NDArray[np.bool_]
    """Whether the image is smoother there than noise is."""
    information: Doubles
    agreement: Doubles
    """The correlation of the two gradient fields, which is near 0 unless edges coincide."""
    pull: Doubles
    """`(images, patches, axes)`: the measure's slope against a shift."""
    curvature: Doubles
    """`(images, patches, axes, axes)`."""

    @property
    def patches(self) -> Patches:
        return self.template.patches

    @cached_property
    def mean_agreement(self) -> Doubles:
        return self._means(self.agreement, np.ones(1))[:, 0]

    @property
    def weakest_agreement(self) -> Doubles:
        """Of the edges that face each axis in turn. A shift along an edge leaves that edge in place."""
        weakest: Doubles = self._means(self.agreement, self.template.facing).min(1)
        return weakest

    def both_show_anatomy(self) -> NDArray[np.bool_]:
        shown: NDArray[np.bool_] = (
            np.minimum(self.anatomy.sum(1), self.template.anatomy.sum()) >= _FEWEST_WITH_ANATOMY
        )
        return shown

    def has_stray_region(self) -> NDArray[np.bool_]:
        """Whether some region pulls away from the rest, or has anatomy whose edges miss the reference's."""
        return np.asarray(self._stray_regions().any(1))

    def is_bent(self) -> NDArray[np.bool_]:
        """The same, but for regions that match far better than the rest: there, fading layers pull."""
        agreement = self._means(self.agreement, self.patches.regions)
        return np.asarray(
            (self._stray_regions() & (agreement < _FAR_BETTER * self.mean_agreement[:, None])).any(1)
        )

    def _stray_regions(self) -> NDArray[np.bool_]:
        regions = self.patches.regions
        missed = self._means(self.agreement, regions) < _LEAST_REGION_SHARE * self.mean_agreement[:, None]
        missed &= self._means(np.abs(self.agreement), regions) < _CHANCE_AGREEMENT
        missed &= self.mean_agreement[:, None] > LEAST_AGREEMENT
        missed &= (self.anatomy & self.template.anatomy) @ regions.T >= _FEWEST_WITH_ANATOMY
        return np.asarray(missed | self._regional_steps().is_clear)

    def _means(self, values: Doubles, groups: NDArray[np.floating]) -> Doubles:
        """`(images, groups)`. Patches of noise count for little, or air would dilute a small object."""
        weights = np.atleast_2d(groups * np.where(self.template.anatomy, 1, _NOISE_PATCH_WEIGHT)).T
        means: Doubles = values @ weights / ((self.information != 0) @ weights)
        return means

    def rigid_curvature(self) -> Doubles:
        jacobian = self.patches.jacobian
        rows = jacobian.reshape(-1, jacobian.shape[2])
        curvature: Doubles = rows.T @ (self.curvature @ jacobian).reshape(-1, *rows.shape)
        return curvature

    def rigid_step(self) -> Step:
        """In the patches' modes."""
        pulls = np.einsum("npi,pik->npk", self.pull, self.patches.jacobian)
        return _newton(self.rigid_curvature(), pulls.sum(1), pulls.mT @ pulls * self.patches.crowding)

    def rigid_error(self) -> float:
        """The standard error of the first image's move, in cells, RMS over the patches."""
        pulls = np.einsum("pi,pik->pk", self.pull[0], self.patches.jacobian)
        return float(np.linalg.norm(pulls @ _inverse(self.rigid_curvature()[0])) * self.patches.crowding**0.5)

    def _regional_steps(self) -> Step:
        """The shift of each region on its own."""
        regions = self.patches.regions
        scatter = self.pull[..., None] * self.pull[..., None, :] * self.patches.crowding
        sums = regions @ np.stack([self.curvature, scatter]).reshape(2, *self.information.shape, -1)
        curvature, scatter = sums.reshape(*sums.shape[:-1], *self.curvature.shape[-2:])
        return _newton(curvature, regions @ self.pull, scatter)


class Template:
    """The reference's side of the measure."""

    def __init__(self, patches: Patches, samples: Samples) -> None:
        self.patches = patches
        fields = _fields(samples[None])[0]
        energy = np.einsum("icp,icp->ip", fields, fields)
        self.anatomy = _is_smooth(energy)
        self.facing = np.where(self.anatomy, energy[1:] / (energy[1:].sum(0) + 1e-30), 0) + _LEAST_FACING
        """`(axes, patches)`: the share of each axis in the anatomy's gradient."""
        fields /= np.sqrt(energy[0])
        # What a change of contrast explains as well as a shift does says nothing of the shift.
        values, gradients = fields[0], fields[1:]
        gradients -= np.einsum("icp,cp->ip", gradients, values)[:, None] * values
        self._fields = fields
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
        agreement = np.where(agreement < _TURNED_OVER, -agreement, agreement)

        usable = np.isfinite(agreement + weight) & ~ignored
        return Match(
            self,
            _is_smooth(energy) & usable,
            np.where(usable, np.log(weight * (1 + _MISFIT_FLOOR)), _NONE),
            np.where(usable, agreement, _NONE),
            np.where(usable[..., None], pull.transpose(0, 2, 1), _NONE),
            np.where(usable[..., None, None], curvature.transpose(0, 3, 1, 2), _NONE),
        )


def _fields(samples: Samples) -> Samples:
    """The value and its gradient midway between voxels, less their patch means.

    From `(images, *size, patches)` to `(images, 1 + axes, cells, patches)`, for the axes of the patch.
    """
    fields = samples[:, None] - samples[:, None, :1, :1, :1]  # So that a flat patch is exactly flat.
    for axis in (2, 3, 4):
        if fields.shape[axis] > 1:
            ahead, behind = (fields[(slice(None),) * axis + (part,)] for part in (np.s_[1:], np.s_[:-1]))
            fields = np.empty((len(ahead), ahead.shape[1] + 1, *ahead.shape[2:]), np.float32)
            np.add(ahead, behind, out=fields[:, :-1])
            np.subtract(ahead[:, 0], behind[:, 0], out=fields[:, -1])
            fields[:, -1] *= 2
    fields = fields.reshape(*fields.shape[:2], -1, samples.shape[-1])
    fields -= fields.sum(2, keepdims=True) / fields.shape[2]
    return fields


def _is_smooth(energy: Samples) -> NDArray[np.bool_]:
    """From the fields' energies, of which in white noise each gradient has four times the value's."""
    return np.asarray(4 * energy[..., 0, :] > _SMOOTHER_THAN_NOISE * energy[..., 1:, :].mean(-2))


def _inverse(curvature: Doubles) -> Doubles:
    values, vectors = np.linalg.eigh(curvature)
    values = np.abs(values)
    values += _DAMPING * values.max(-1, keepdims=True) + 1e-9
    inverse: Doubles = vectors / values[..., None, :] @ vectors.mT
    return inverse


def _newton(curvature: Doubles, pull: Doubles, scatter: Doubles) -> Step:
    inverse = _inverse(curvature)
    change = -np.matvec(inverse, pull)
    along = np.matvec(inverse, change / (np.linalg.norm(change, axis=-1, keepdims=True) + 1e-30))
    return Step(change, np.sqrt(np.abs(np.vecdot(along, np.matvec(scatter, along)))))
