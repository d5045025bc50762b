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

from scanside.t1rho.motion import correlation as rows
from scanside.t1rho.motion.grid import Booleans, Doubles, Floats
from scanside.t1rho.motion.patches import Patches

SIGNIFICANT = 4.0
"""In standard errors."""
LEAST_AGREEMENT = 0.15
"""Below it, edges cannot be said to coincide."""
_DAMPING = 1e-3
"""Of the Hessian's largest eigenvalue."""
_CLEAR_CELLS = 0.3
"""A larger shift than differences of contrast tend to feign in one region."""
_CLEAR_STEP_CELLS = 0.15
"""The same from one image to the next, whose contrasts are closer."""
_INVERTED = -0.8
"""Gradients opposed this well are one edge whose contrast has inverted, and seldom chance."""
_ABOVE_NOISE = 2.2
"""A patch's variance over the median of what the reference leaves unexplained."""
_UNEXPLAINED_OVER_NOISE, _UNEXPLAINED_SHARE = 1.7, 0.15
"""In a group whose edges miss, the reference leaves so much unexplained in at least this share of them."""
_LEAST_STRONG_SHARE, _LEAST_STEP_SHARE = 0.13, 0.33
"""Of a group's patches, those with strong edges: against the reference, and against the image before."""
_FEWEST_STRONG, _FEWEST_APART = 3, 2.5
"""Strong edges in a group: in all, and apart from each other in the plane."""
_LEAST_AXIS_SHARE = 0.15
_LEAST_GROUP_AGREEMENT = 0.2
"""Of the whole image's."""
_CHANCE_AGREEMENT = 0.33
"""Without regard to sign, since noisy edges whose contrast has inverted cancel the others."""
_SMOOTHER_THAN_NOISE = 2.5
"""A `Match.smoothness`."""
_OCTAVES = _SMOOTHER_THAN_NOISE * np.array([1, 2, 4, 8, np.inf])
_FEWEST_WITH_ANATOMY = 6
_NOISE_PATCH_WEIGHT = 0.05
_LEAST_FACING = 0.02
"""So that an axis which no edge faces, such as a cylinder's, is judged by all of them."""


@dataclass(frozen=True)
class Match:
    """The measure for each image and patch. A patch that is flat or not finite has 0 throughout."""

    patches: Patches
    reference: Floats
    """The reference's own rows of `correlation.correlate`."""
    smoothness: Floats
    """`(images, patches)`: the values' variance over the gradients', scaled to 1 in white noise."""
    variance: Floats
    """`(images, patches)`: of the image's values, to a constant factor."""
    information: Floats
    """`(images, patches)`: `-log(1 - r²)`."""
    agreement: Floats
    """`(images, patches)`: the correlation of the two gradient fields, near 0 unless edges coincide."""
    gradient: Floats
    """`(images, 3, patches)`: of `-information / 2`, against the patch's shift in cells."""
    hessian: Floats
    """`(images, 3, 3, patches)`: of the same. Noise does not inflate it."""

    @classmethod
    def of(
        cls, patches: Patches, reference: Floats, images: Floats, ignored: Booleans, *, chained: bool = False
    ) -> "Match":
        """Compares samples, laid out as by `Patches.cut`, except in the `ignored` `(images, patches)`.

        If `chained`, further entries compare each image with the one before it, for `strays`.
        """
        found = rows.correlate(reference, images, chained=chained)[..., : patches.count]
        if chained:
            ignored = np.concatenate([ignored, ignored[1:]])
        usable = np.isfinite(found[1:, rows.AGREEMENT] + found[1:, rows.WEIGHT]) & ~ignored
        own = np.where(usable[:, None], found[1:], 0)
        agreement = own[:, rows.AGREEMENT]
        return cls(
            patches,
            found[0],
            own[:, rows.SMOOTHNESS],
            own[:, rows.VARIANCE],
            np.log(own[:, rows.WEIGHT] * (1 + rows.MISFIT_FLOOR) + ~usable),
            np.where(agreement < _INVERTED, -agreement, agreement),
            own[:, rows.GRADIENT : rows.HESSIAN],
            own[:, rows.HESSIAN :].reshape(-1, 3, 3, patches.count),
        )

    def first(self, count: int) -> "Match":
        """The same for the first `count` images only."""
        arrays = self.smoothness, self.variance, self.information, self.agreement, self.gradient, self.hessian
        return Match(self.patches, self.reference, *[each[:count] for each in arrays])

    @property
    def structure(self) -> Floats:
        """`(3, 3, patches)`: the structure tensor of the reference's normalised patch."""
        return self.reference[rows.HESSIAN :].reshape(3, 3, -1)

    @property
    def smooth(self) -> Booleans:
        """`(patches,)`: where the reference is smoother than white noise."""
        return np.asarray(self.reference[rows.SMOOTHNESS] > _SMOOTHER_THAN_NOISE)

    @cached_property
    def anatomy(self) -> tuple[Booleans, Booleans]:
        """Where the reference, `(patches,)`, and the images, `(images, patches)`, hold more than noise.

        Zero filling and filters make noise as smooth as faint anatomy, but it never recurs. So anatomy
        begins with the roughest octave of smoothness whose patches agree in some image. If none does,
        everything may have moved, and all that is smooth counts.
        """
        own = self.reference[rows.SMOOTHNESS]
        members = (own[:, None] > _OCTAVES[:-1]) & (own[:, None] <= _OCTAVES[1:])
        recurs = (self.agreement - LEAST_AGREEMENT) * (self.information != 0) @ members > 0
        least = _OCTAVES[recurs.any(0).argmax()]
        return own > least, self.smoothness > least

    @property
    def weakest_agreement(self) -> Floats:
        """Per image, the least mean agreement of the edges that face each axis in turn.

        A shift along an edge leaves that edge in place, so the mean over all edges could miss it.
        """
        energy, anatomy = self.reference[rows.GRADIENT : rows.HESSIAN], self.anatomy[0]
        facing = energy[self.patches.grid.long_axes] / (energy[0] + energy[1] + energy[2])
        # Patches of noise count for little, or air would dilute a small object.
        weights = np.where(anatomy, facing + _LEAST_FACING, _NOISE_PATCH_WEIGHT * _LEAST_FACING).T
        weakest: Floats = (self.agreement @ weights / ((self.information != 0) @ weights)).min(1)
        return weakest

    def both_show_anatomy(self) -> Booleans:
        """Per image, whether both it and the reference hold more than noise."""
        in_reference, in_images = self.anatomy
        shown: Booleans = np.minimum(in_images.sum(1), in_reference.sum()) >= _FEWEST_WITH_ANATOMY
        return shown

    def advantage(self, rival: "Match") -> float:
        """By how many standard errors this match is the better, on the patches that both can use."""
        both = (self.information != 0) & (rival.information != 0)
        return self.patches.significance((self.information - rival.information)[both])

    def gains(self, rival: "Match") -> Floats:
        """The first image's information less the rival's, per patch. 0 unless both can use the patch."""
        both = (self.information[0] != 0) & (rival.information[0] != 0)
        return np.where(both, self.information[0] - rival.information[0], 0)

    def discounted(self) -> "Match":
        """The same, with each patch that is explained worse than the median one weighed down in proportion.

        Near the answer, those are the patches of three tissues, whose edges the measure misplaces.
        """
        unexplained, noise = self._residuals()
        weights = np.where(unexplained > noise, noise / unexplained, 1)[:, None]
        return replace(self, gradient=weights * self.gradient, hessian=weights[:, None] * self.hessian)

    @property
    def layered(self) -> Booleans:
        """`(images, patches)`: where the reference leaves more than noise, as where three tissues meet."""
        unexplained, noise = self._residuals()
        return np.asarray(unexplained > _UNEXPLAINED_OVER_NOISE * noise)

    def _residuals(self) -> tuple[Floats, Floats]:
        """The variance that the reference leaves unexplained in each patch, and each image's median of it."""
        unexplained, middle = self.variance * np.exp(-self.information), self.patches.count // 2
        return unexplained, np.partition(unexplained, middle)[:, middle, None]

    @cached_property
    def rigid_hessian(self) -> Floats:
        """`(images, modes, modes)`, against `Patches.modes`."""
        jacobian = self.patches.jacobian
        forces = np.einsum("nijp,kjp->nkip", self.hessian, jacobian)
        hessian: Floats = forces.reshape(*forces.shape[:2], -1) @ jacobian.reshape(len(jacobian), -1).T
        return hessian

    def rigid_step(self) -> Doubles:
        """Newton's step towards the best rigid move: `(images, modes)`, in cells."""
        slope = np.einsum("nip,kip->nk", self.gradient, self.patches.jacobian)
        step: Doubles = -np.matvec(_inverse(self.rigid_hessian), slope)
        return step

    def rigid_errors(self) -> Doubles:
        """The standard errors of the best rigid move: `(images, modes)`, in cells.

        This is the sandwich estimate, clustered by region. So it also counts the pull of fading layers of
        tissue, which neighbouring patches share.
        """
        jacobian = self.patches.jacobian
        shifts = np.tensordot(self.rigid_step(), jacobian, 1)
        left = self.gradient + np.einsum("nijp,njp->nip", self.hessian, shifts)
        influences = _inverse(self.rigid_hessian) @ np.einsum("nip,kip->nkp", left, jacobian)
        errors: Doubles = np.linalg.norm(influences @ self.patches.regions.T, axis=2)
        return errors

    def strays(self) -> Booleans:
        """Per entry of a `chained` match, whether one of the patches' regions or bands is out of place."""
        groups = np.concatenate([self.patches.regions, self.patches.bands])
        entry = np.arange(len(self.variance))[:, None]
        is_step = (entry == 0) | (entry > len(entry) // 2)
        least_cells = np.where(is_step, _CLEAR_STEP_CELLS, _CLEAR_CELLS)[..., None]
        # Patches in line through the slices show the same structure, and so are no further evidence.
        overlap = self.patches.overlap_along(self.patches.size > min(self.patches.size))
        # Between two faint images, a few edges can miss because their contrast is turning over.
        fewest = np.maximum(
            _FEWEST_APART * overlap, _LEAST_STEP_SHARE * (is_step & (entry > 0)) * groups.sum(1)
        )
        return np.asarray(self._misaligned(groups, least_cells, overlap, fewest).any(1))

    def misaligned(self, groups: Floats, least_cells: float) -> Booleans:
        """Whether each of some groups of patches is out of place: `(images, groups)`.

        `groups` is `(groups, patches)`, with 1 for members. A group with edges well above the noise is out
        of place if they miss the reference's, or if its own shift along some axis is two standard errors
        over `least_cells`.
        """
        return self._misaligned(groups, least_cells, self.patches.overlap, _FEWEST_STRONG)

    def _misaligned(
        self, groups: Floats, least_cells: Doubles | float, overlap: float, fewest: Doubles | float
    ) -> Booleans:
        members, (in_reference, in_images) = groups.T.copy(), self.anatomy
        unexplained, noise = self._residuals()
        strong = (self.variance > _ABOVE_NOISE * noise) & in_reference & in_images
        agreement, loud = strong * self.agreement, strong & (unexplained > _UNEXPLAINED_OVER_NOISE * noise)
        counts, louds, agreeing, either_way = np.array([strong, loud, agreement, np.abs(agreement)]) @ members
        overall = (agreement.sum(1) / strong.sum(1))[:, None]
        missed = (agreeing < _LEAST_GROUP_AGREEMENT * overall * counts) & (
            either_way < _CHANCE_AGREEMENT * counts
        )
        # Edges also disagree where the contrast fades or turns over, but those the reference still explains.
        missed &= louds > _UNEXPLAINED_SHARE * counts
        missed &= counts >= np.maximum(_LEAST_STRONG_SHARE * groups.sum(1), fewest)
        curvature = np.abs(self.hessian.reshape(len(counts), 9, -1)[:, ::4] @ members)
        # A shift along the edges, such as a cylinder's along its axis, is chance and changes nothing.
        curvature = np.maximum(curvature, _LEAST_AXIS_SHARE * curvature.max(1)[:, None])
        errors = np.sqrt(self.gradient**2 @ members * overlap)
        pulled = np.abs(self.gradient @ members) - 2 * errors > least_cells * curvature
        return np.asarray(missed | (pulled.any(1) & (counts >= _FEWEST_STRONG)))


def _inverse(hessian: Floats) -> Doubles:
    """The damped inverse, with each eigenvalue made positive, so that a step always goes downhill."""
    values, vectors = np.linalg.eigh(hessian.astype(float))
    values = np.abs(values)
    values += _DAMPING * values.max(-1, keepdims=True) + 1e-9
    inverse: Doubles = vectors / values[..., None, :] @ vectors.mT
    return inverse
