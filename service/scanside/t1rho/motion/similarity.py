"""How well images match the reference, and which way they must move to match it better.

Within a patch, an image is taken to be a linear function of the reference, with a slope of either sign. That
is exact where two tissues meet, whatever their contrast, and blind to coil shading. The measure is

    information = Σ over patches of -log(1 - r²),

where `r` is the patch's correlation coefficient: twice the mutual information of two Gaussian variables.

Only the reference's gradient enters the measure's gradient. An image's own noise, which interpolation smooths
more at some offsets than at others, thus cannot pull the answer.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scanside.t1rho.motion.grid import Booleans, Doubles, Floats
from scanside.t1rho.motion.patches import Patches

SIGNIFICANT = 4.0
"""In standard errors."""
LEAST_AGREEMENT = 0.15
"""Below it, edges cannot be said to coincide."""
_MISFIT_FLOOR = 0.001
"""Added to `1 - r²`, so that a few near-perfect patches do not outweigh the rest."""
_LEAST_CURVATURE = 0.2
"""Of the curvature that a perfect match would have. Far from the match the measured one is no guide."""
_DAMPING = 1e-3
_NONE = np.float64(0)
"""Also lifts the sums over patches to double precision."""
_CLEAR_CELLS = 0.3
"""A larger shift than differences of contrast tend to feign in one region."""
_INVERTED = -0.8
"""Gradients opposed this well are one edge whose contrast has inverted, and seldom chance."""
_ABOVE_NOISE = 2.2
"""A patch's variance over the median of what the reference leaves unexplained."""
_LEAST_STRONG_SHARE = 0.13
_FEWEST_STRONG = 3
_LEAST_AXIS_SHARE = 0.15
_LEAST_GROUP_AGREEMENT = 0.2
"""Of the whole image's."""
_CHANCE_AGREEMENT = 0.33
"""Without regard to sign, since noisy edges whose contrast has inverted cancel the others."""
_SMOOTHER_THAN_NOISE = 2.5
_FEWEST_WITH_ANATOMY = 6
_NOISE_PATCH_WEIGHT = 0.05
_LEAST_FACING = 0.02
"""So that an axis which no edge faces, such as a cylinder's, is judged by all of them."""


@dataclass(frozen=True)
class Match:
    """The measure for each image and patch. A patch that is flat or not finite has 0 throughout."""

    template: "Template"
    anatomy: Booleans
    """`(images, patches)`: whether the image is smoother there than white noise is."""
    variance: Doubles
    """`(images, patches)`: of the image's values, to a constant factor."""
    information: Doubles
    """`(images, patches)`: `-log(1 - r²)`."""
    agreement: Doubles
    """`(images, patches)`: the correlation of the two gradient fields, near 0 unless edges coincide."""
    gradient: Doubles
    """`(images, patches, long axes)`: of `-information / 2`, against the patch's shift in cells."""
    hessian: Doubles
    """`(images, patches, long axes, long axes)`: of the same. Noise does not inflate it."""

    @property
    def patches(self) -> Patches:
        """Where the measure was taken."""
        return self.template.patches

    @property
    def weakest_agreement(self) -> Doubles:
        """Per image, the least mean agreement of the edges that face each axis in turn.

        A shift along an edge leaves that edge in place, so the mean over all edges could miss it.
        """
        # Patches of noise count for little, or air would dilute a small object.
        weights = (self.template.facing * np.where(self.template.anatomy, 1, _NOISE_PATCH_WEIGHT)).T
        weakest: Doubles = (self.agreement @ weights / ((self.information != 0) @ weights)).min(1)
        return weakest

    def both_show_anatomy(self) -> Booleans:
        """Per image, whether both it and the reference hold more than noise."""
        shown: Booleans = np.minimum(self.anatomy.sum(1), self.template.anatomy.sum()) >= _FEWEST_WITH_ANATOMY
        return shown

    def advantage(self, rival: "Match") -> float:
        """By how many standard errors this match is the better, on the patches that both can use."""
        both = (self.information != 0) & (rival.information != 0)
        return self.patches.significance((self.information - rival.information)[both])

    def gains(self, rival: "Match") -> Doubles:
        """The first image's information less the rival's, per patch. 0 unless both can use the patch."""
        both = (self.information[0] != 0) & (rival.information[0] != 0)
        return np.where(both, self.information[0] - rival.information[0], 0)

    def discounted(self) -> "Match":
        """The same, with each patch that is explained worse than the median one weighed down in proportion.

        Near the answer, those are the patches of three tissues, whose edges the measure misplaces.
        """
        weights = np.minimum(np.nan_to_num(self._noise / self._unexplained), 1)[..., None]
        return replace(self, gradient=weights * self.gradient, hessian=weights[..., None] * self.hessian)

    @cached_property
    def _unexplained(self) -> Doubles:
        return np.asarray(self.variance * np.exp(-self.information))

    @cached_property
    def _noise(self) -> Doubles:
        return np.asarray(np.median(self._unexplained, axis=1, keepdims=True))

    @cached_property
    def rigid_hessian(self) -> Doubles:
        """`(images, modes, modes)`, against `Patches.modes`."""
        jacobian = self.patches.jacobian
        rows = jacobian.reshape(-1, jacobian.shape[2])
        hessian: Doubles = rows.T @ (self.hessian @ jacobian).reshape(-1, *rows.shape)
        return hessian

    @cached_property
    def _rigid_inverse(self) -> Doubles:
        return _inverse(self.rigid_hessian)

    def rigid_step(self) -> Doubles:
        """Newton's step towards the best rigid move: `(images, modes)`, in cells."""
        step: Doubles = -np.matvec(self._rigid_inverse, np.tensordot(self.gradient, self.patches.jacobian))
        return step

    def rigid_errors(self) -> Doubles:
        """The standard errors of the best rigid move: `(images, modes)`, in cells.

        This is the sandwich estimate, clustered by region. So it also counts the pull of fading layers of
        tissue, which neighbouring patches share.
        """
        shifts = np.matvec(self.patches.jacobian, self.rigid_step()[:, None])
        left = self.gradient + np.matvec(self.hessian, shifts)
        influences = np.einsum("npi,pik->npk", left, self.patches.jacobian) @ self._rigid_inverse
        errors: Doubles = np.linalg.norm(self.patches.regions @ influences, axis=1)
        return errors

    def has_stray_region(self) -> Booleans:
        """Per image, whether one of the patches' regions or bands is `misaligned`."""
        groups = np.vstack([self.patches.regions, self.patches.bands])
        return np.asarray(self.misaligned(groups, _CLEAR_CELLS).any(1))

    def misaligned(self, groups: Doubles, least_cells: float) -> Booleans:
        """Whether each of some groups of patches is out of place: `(images, groups)`.

        `groups` is `(groups, patches)`, with 1 for members. A group with edges well above the noise is out
        of place if they miss the reference's, or if its own Newton step along some axis is two standard
        errors over `least_cells`.
        """
        strong = (self.variance > _ABOVE_NOISE * self._noise) & self.anatomy & self.template.anatomy
        counts, agreement = strong @ groups.T, strong * self.agreement
        overall = agreement.sum(1, keepdims=True) / strong.sum(1, keepdims=True)
        missed = agreement @ groups.T < _LEAST_GROUP_AGREEMENT * overall * counts
        missed &= np.abs(agreement) @ groups.T < _CHANCE_AGREEMENT * counts
        missed &= counts >= np.maximum(_LEAST_STRONG_SHARE * groups.sum(1), _FEWEST_STRONG)

        errors = np.sqrt(groups @ self.gradient**2 * self.patches.overlap)
        curvature = np.abs(groups @ np.einsum("npii->npi", self.hessian))
        # A shift along the edges, such as a cylinder's along its axis, is chance and changes nothing.
        curvature = np.maximum(curvature, _LEAST_AXIS_SHARE * curvature.max(-1, keepdims=True))
        pulled = np.abs(groups @ self.gradient) - 2 * errors > least_cells * curvature
        return np.asarray(missed | (pulled.any(-1) & (counts >= _FEWEST_STRONG)))


class Template:
    """The reference's side of the measure, from its `(*size, patches)` samples."""

    def __init__(self, patches: Patches, samples: Floats) -> None:
        self.patches = patches
        self.samples = samples
        fields = _fields(samples[None])[0]
        energy = np.einsum("icp,icp->ip", fields, fields)
        self.anatomy = _is_smooth(energy)
        self.facing = np.where(self.anatomy, energy[1:] / (energy[1:].sum(0) + 1e-30), 0) + _LEAST_FACING
        """`(long axes, patches)`: the share of each axis in the anatomy's gradient."""
        fields /= np.sqrt(energy[0])
        # What a change of contrast explains as well as a shift does says nothing of the shift.
        values, gradients = fields[0], fields[1:]
        gradients -= np.einsum("icp,cp->ip", gradients, values)[:, None] * values
        self._fields = fields
        self.structure = np.einsum("icp,jcp->ijp", gradients, gradients)
        """`(long axes, long axes, patches)`: the structure tensor of the normalised patch."""

    def match(self, samples: Floats, ignored: Booleans) -> Match:
        """Compares `(images, *size, patches)` with the reference, less the `ignored` `(images, patches)`."""

        def sums(image: Floats) -> tuple[Floats, Floats]:
            fields = _fields(image[None])[0]
            return np.einsum("icp,icp->ip", fields, fields), np.einsum("icp,jcp->ijp", self._fields, fields)

        # The fields of all images at once would take more memory than a knee's maps.
        energy, products = map(np.array, zip(*map(sums, samples), strict=True))
        products /= np.sqrt(energy[:, None, None, 0])
        correlation = products[:, 0, 0]
        weight = 1 / (1 + _MISFIT_FLOOR - correlation**2)
        gradient = (weight * correlation)[:, None] * products[:, 1:, 0]

        # Noise adds to the product of a gradient with itself, but not to that of two images' gradients.
        shared = (products[:, 1:, 1:] + products[:, 1:, 1:].swapaxes(1, 2)) / 2
        ideal = correlation[:, None, None] * self.structure
        hessian = (weight * correlation)[:, None, None] * (shared + _LEAST_CURVATURE * (ideal - shared))
        sharpness = np.trace(self.structure) * energy[:, 1:].sum(1) / energy[:, 0]
        agreement = np.trace(shared, axis1=1, axis2=2) / np.sqrt(sharpness)
        agreement = np.where(agreement < _INVERTED, -agreement, agreement)

        usable = np.isfinite(agreement + weight) & ~ignored
        return Match(
            self,
            _is_smooth(energy) & usable,
            np.where(usable, energy[:, 0], _NONE),
            np.where(usable, np.log(weight * (1 + _MISFIT_FLOOR)), _NONE),
            np.where(usable, agreement, _NONE),
            np.where(usable[..., None], gradient.transpose(0, 2, 1), _NONE),
            np.where(usable[..., None, None], hessian.transpose(0, 3, 1, 2), _NONE),
        )


def _fields(samples: Floats) -> Floats:
    """The value and its gradient midway between voxels, less their patch means.

    From `(images, *size, patches)` to `(images, 1 + long axes, cells, patches)`.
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


def _is_smooth(energy: Floats) -> Booleans:
    """From the fields' energies. In white noise, each gradient has four times the value's."""
    return np.asarray(4 * energy[..., 0, :] > _SMOOTHER_THAN_NOISE * energy[..., 1:, :].mean(-2))


def _inverse(hessian: Doubles) -> Doubles:
    """The damped inverse, with each eigenvalue made positive, so that a step always goes downhill."""
    values, vectors = np.linalg.eigh(hessian)
    values = np.abs(values)
    values += _DAMPING * values.max(-1, keepdims=True) + 1e-9
    inverse: Doubles = vectors / values[..., None, :] @ vectors.mT
    return inverse
