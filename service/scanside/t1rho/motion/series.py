"""Registers a series that may have moved, and keeps the simplest correction that the data prove.

Edges propose each step: a rigid move, then one more bone, or a deformation. The decays judge it, since layers
of tissue that fade at different rates can feign a voxel or two of motion. Only in a bone that moved once do
the decays also mend the shift, and then the edges judge that.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from scanside.runtime.run import Run
from scanside.t1rho.motion.bones import FEWEST_PATCHES, MOST_JOINTS, add_bone, bone_members, bone_voxels
from scanside.t1rho.motion.check import NEGLIGIBLE_VOXELS, matters
from scanside.t1rho.motion.decay import CLEARLY_BETTER, Decays, Gain, Transforms, decay_groups
from scanside.t1rho.motion.deformation import deform
from scanside.t1rho.motion.grid import Booleans, Doubles, Grid, chained
from scanside.t1rho.motion.memory import claim_memory
from scanside.t1rho.motion.patches import Image, intensity
from scanside.t1rho.motion.pyramid import Reference, for_images, match_all
from scanside.t1rho.motion.rigid import register
from scanside.t1rho.motion.similarity import SIGNIFICANT, Match
from scanside.t1rho.motion.transform import Transform
from scanside.t1rho.protocol import Protocol

_CONTRAST_VOXELS = 0.02
"""Added in quadrature to a move's standard error: what contrast feigns even in a whole, sharp image."""
_PLAIN_VOXELS = 0.5
"""The edges alone prove a larger move, unless the decays refute it. They cannot see a steady drift."""
_LEAST_BONE_VOXELS = 0.25
"""Against its surroundings. With less, the whole image's move is the more exact."""
_CERTAIN_VOXELS = 3.0
"""More than contrast can feign."""
_REFUTED = -4.0
"""Standard errors of the decays' gain."""
_WORTH_A_LOOK = 0.008
"""A nudge's regional gain. Rigidly moved knees leave up to 0.005, and half a millimetre of a tibia 0.009."""
_LEAST_BONE_GAIN = 0.012
_LEAST_DEFORMATION_GAIN = 0.03
"""Shares of the decays' misfit. A flexible model gains a little by chance."""
_LEAST_EDGE_GAIN = 0.1
"""The share of the information that a model must gain where there are no decays to judge it."""
_DEFORMED_STAGES = 4
"""Coarser ones mix so many tissues that they bend a still image beyond the finer ones' reach."""
_TILE_PATCHES = 27
_POOR_OVER_TYPICAL = 2.5
_POOR_RESIDUAL = 0.06
"""Of the signal, RMS: more than partial volume leaves."""


@dataclass(frozen=True)
class Rigid:
    """An image's rigid move, and the evidence for it."""

    transform: Transform
    voxels: float
    """How far it takes the patches, RMS, along or about the axis for which that is furthest."""
    significance: float
    """Its largest component, in standard errors."""
    error_voxels: float


class Series:
    """The images of `(x, y, z, n)` that `order` lists, the reference first, ready to be registered.

    Given `within`, a mask on the grid, only the motion in it is measured.
    """

    def __init__(
        self,
        stack: Image,
        protocol: Protocol,
        order: list[int],
        grid: Grid,
        run: Run,
        within: Booleans | None,
    ) -> None:
        self._times_ms, self._order, self._run, self._within = protocol.elapsed_ms, order, run, within
        self._protocol = protocol
        self._claim = partial(claim_memory, stack, run)
        self._claim(with_bones=False)
        self._images = for_images(self._run, lambda index: intensity(stack[..., index]), order)
        self._reference = Reference(self._images[order[0]], grid, run, within)
        self._stages = for_images(
            self._run, lambda index: self._reference.stages(self._images[index]), order[1:]
        )
        fine, final = (stage.patches for stage in self._stages[order[1]][-2:])
        self.patches = final
        self._at_rest = Transform(grid)
        self._shows_motion = False
        """Whether some bone or deformation helped clearly, if too little to be kept."""
        groups = decay_groups(protocol, order)
        self._decays = Decays(self._images, self._times_ms, groups, fine) if groups else None

    def register(self) -> dict[int, Rigid]:
        """The rigid move of each image that finds a match."""
        found = for_images(self._run, lambda index: register(self._stages[index]), self._stages)
        matched = {index: transform for index, transform in found.items() if transform}
        # A lost image tries again by way of the matched one nearest in time, and so in contrast.
        for index in sorted(found.keys() - matched.keys(), key=self._times_ms.item) if matched else ():
            neighbour = min(matched, key=lambda other: abs(self._times_ms[other] - self._times_ms[index]))
            bridge = Reference(self._images[neighbour], self.patches.grid, self._run, self._within)
            onward = register(bridge.stages(self._images[index]))
            guess = None if onward is None else chained(matched[neighbour].moves[0], onward.moves[0])
            if guess is None or (transform := register(self._stages[index], guess)) is None:
                break  # Later images are fainter still.
            matched[index] = transform
        return for_images(self._run, lambda index: self._weighed(index, matched[index]), sorted(matched))

    def proven(self, found: dict[int, Rigid]) -> dict[int, Transform]:
        """Of the rigid moves, those that the data prove and that would change the maps."""
        kept = {index: rigid.transform for index, rigid in found.items() if rigid.voxels > _CERTAIN_VOXELS}

        def more(least_voxels: float, least_significance: float) -> dict[int, Transform]:
            return kept | {
                index: rigid.transform
                for index, rigid in found.items()
                if rigid.voxels > least_voxels and rigid.significance > least_significance
            }

        plain = more(_PLAIN_VOXELS, SIGNIFICANT)
        if self._decays is None:
            return plain
        if self._decays.gain(plain, kept).significance > _REFUTED:
            kept = plain
        slight = more(0, CLEARLY_BETTER)
        voxels = np.array([found[index].voxels if index in slight else 0 for index in self._order[1:]])
        if matters(voxels, self._times_ms[self._order]):
            return slight if self._decays.gain(slight, kept).significance > CLEARLY_BETTER else kept
        return kept

    def at_rest(self, lost: list[int], transforms: Transforms) -> list[int]:
        """Of the images that found no match, those that the decays show to be in place."""
        # Together first, or images that moved as one would vouch for each other.
        if not lost or self._decays is None or not self._decays.confirm_at_rest(lost, transforms):
            return []
        return [index for index in lost if self._decays.confirm_at_rest([index], transforms)]

    def beyond_rigid(self, found: Transforms, kept: Transforms, *, forced: bool) -> Transforms:
        """Adds bones and deformation to the `kept` transforms, where the data prove them.

        `found` has every image's rigid move, kept or not. If `forced`, each of those images is deformed.
        """
        known = dict.fromkeys(found, self._at_rest) | {**kept}
        is_settled = not known or not self._deserve_a_look(known, _WORTH_A_LOOK)
        for _ in range(MOST_JOINTS):
            if is_settled:
                break
            self._claim(with_bones=True)
            # A slight rigid move may be a compromise between two bones, of which one never moved.
            plain = {
                index: each if each.joints or self._voxels(each.moves[0]) > _PLAIN_VOXELS else self._at_rest
                for index, each in known.items()
            }
            chosen = self._better(self._jointed(plain), plain, kept, _LEAST_BONE_GAIN)
            known |= chosen
            is_settled = chosen is not kept and not self._deserve_a_look(known, 2 * _WORTH_A_LOOK)
            if not is_settled:
                starts = {**found, **kept}
                rival = self._better(self._deformed(starts), starts, kept, _LEAST_DEFORMATION_GAIN)
                if chosen is kept or self._gain(rival, chosen).significance > SIGNIFICANT:
                    chosen, is_settled = rival, True
            kept = chosen
        if forced:
            plain = {index: each for index, each in {**found, **kept}.items() if each.deformation is None}
            return {**kept, **self._deformed(plain)}
        return kept

    def misaligned(self, transforms: Transforms, lost: list[int]) -> tuple[list[int], Booleans | None]:
        """The images that may still be out of place somewhere, and the voxels where they are, if any."""
        # So that a still series gives the same maps as ever, this needs some other sign of motion.
        if not (transforms or lost or self._shows_motion):
            return [], None
        places = self._out_of_place(transforms, lost)
        volumes = [self.patches.voxels_near(np.any([*places.values()], axis=0))] if places else []
        layers = self._unsure_layers(transforms)
        images = {*places, *(transforms if layers else ())}
        return sorted(images), np.any(volumes + layers, axis=0) if images else None

    def _unsure_layers(self, transforms: Transforms) -> list[Booleans]:
        """The voxels at the fading layers of each bone that moved several times, if they pull on its move.

        No image then shows how much of that move is their drift.
        """
        jointed = sorted((i for i, each in transforms.items() if each.joints), key=self._times_ms.item)
        if not jointed:
            return []
        last, volumes = transforms[jointed[-1]], []
        for bone, members in enumerate(bone_members(last, self.patches)):
            poses = {
                transforms[i].moves[bone].tobytes() for i in jointed if transforms[i].joints == last.joints
            }
            if len(poses - {np.zeros(6).tobytes()}) > 1 and members.sum() >= FEWEST_PATCHES:
                stage = self._stages[jointed[-1]][-1].subset(members)
                match = stage.match(Transform(last.grid, last.moves[bone, None]))
                if match.rigid_errors()[0, : last.grid.dimensions].max() > NEGLIGIBLE_VOXELS:
                    volumes.append(stage.patches.voxels_near(match.layered[0]) & bone_voxels(last)[bone])
        return volumes

    def _out_of_place(self, transforms: Transforms, lost: list[int]) -> dict[int, Booleans]:
        """By image, the patches whose edges miss the reference's, and that decay as no exponential does."""
        groups = np.vstack([self.patches.tiles(_TILE_PATCHES), self.patches.regions])
        poor = np.ones(self.patches.count, bool)
        if self._decays is not None:
            decays = replace(self._decays, patches=self.patches)
            misfit, energy = decays.misfit(transforms), decays.energy(transforms)
            typical = np.median(misfit[np.isfinite(misfit)]) if np.isfinite(misfit).any() else np.inf
            poor = misfit > np.maximum(_POOR_OVER_TYPICAL * typical, _POOR_RESIDUAL**2 * energy)

        def out_of_place(index: int) -> Booleans:
            if index in lost:
                return poor & (self._decays is not None)
            flagged = self._match(index, transforms).misaligned(groups, _PLAIN_VOXELS)[0]
            return np.asarray(poor & groups[flagged].any(0))

        places = for_images(self._run, out_of_place, self._stages if poor.any() else ())
        return {index: where for index, where in places.items() if where.sum() >= _TILE_PATCHES / 3}

    def _in_modes(self, move: Doubles) -> Doubles:
        return np.asarray(np.linalg.pinv(self.patches.modes) @ move, float)

    def _voxels(self, move: Doubles) -> float:
        return float(np.abs(self._in_modes(move)).max())

    def _match(self, index: int, transforms: Transforms) -> Match:
        return self._stages[index][-1].match(transforms.get(index, self._at_rest))

    def _weighed(self, index: int, transform: Transform) -> Rigid:
        errors = self._match(index, {index: transform}).rigid_errors()[0]
        step = self._in_modes(transform.moves[0])
        widened = np.hypot(errors, _CONTRAST_VOXELS)
        significance = float(np.abs(step / widened).max())
        return Rigid(transform, float(np.abs(step).max()), significance, float(np.linalg.norm(errors)))

    def _deserve_a_look(self, transforms: Transforms, least_gain: float) -> bool:
        """Whether a nudge would help the decays of some regions, or the edges of one are out of place."""
        if self._decays is not None:
            nudged = self._decays.nudged_gains(transforms, list(transforms))
            if self._decays.patches.regional_gain(nudged).max() > least_gain:
                return True
        rising = sorted(transforms, key=self._times_ms.item)
        # The fine stage's patches are the more easily pulled, by motion and by fading layers alike.
        stages = (self._stages[index][-1 if self._decays else -2] for index in rising)
        return bool(match_all(stages, map(transforms.__getitem__, rising)).strays().any())

    def _deformed(self, starts: Transforms) -> dict[int, Transform]:
        return for_images(
            self._run, lambda index: deform(self._stages[index][-_DEFORMED_STAGES:], starts[index]), starts
        )

    def _jointed(self, known: Transforms) -> dict[int, Transform]:
        """With one more bone, for the images in which it moved against its surroundings."""
        decays = self._decays if decay_groups(self._protocol, [self._order[0], *known]) else None
        on_final = decays and replace(decays, patches=self.patches)
        jointed: Transforms = add_bone(self._reference.image, self._stages, known, on_final, self._run)
        for bone in (0, -1):
            jointed = jointed if decays is None else self._steadied(jointed, bone, decays)
        apart = {
            index: np.linalg.norm(self._in_modes(each.moves[-1] - each.moves[0]))
            for index, each in jointed.items()
        }
        if max(apart.values()) < _PLAIN_VOXELS:
            return {}
        return {index: each for index, each in jointed.items() if apart[index] > _LEAST_BONE_VOXELS}

    def _steadied(self, jointed: Transforms, bone: int, decays: Decays) -> Transforms:
        """Gives a bone a simpler history than the edges did, unless the decays clearly refute that.

        Its fading layers feign a drift of up to half a voxel. But a bone stays at rest, and seldom moves
        more than once.
        """

        def unless_refuted(moves: Mapping[int, Doubles], slack: float) -> Transforms:
            simpler = {**jointed, **{i: jointed[i].with_move(move, bone) for i, move in moves.items()}}
            loss = decays.gain(jointed, simpler)
            return jointed if loss.significance > CLEARLY_BETTER and loss.share > slack else simpler

        moves = {index: jointed[index].moves[bone] for index in sorted(jointed)}
        slight = [index for index, move in moves.items() if self._voxels(move) < _PLAIN_VOXELS]
        jointed = unless_refuted(dict.fromkeys(slight, np.zeros(6)), _LEAST_BONE_GAIN)
        members = bone_members(next(iter(jointed.values())), decays.patches)[bone]
        if members.sum() < FEWEST_PATCHES or not any(each.moves[bone].any() for each in jointed.values()):
            return jointed
        in_bone = replace(decays, patches=decays.patches.subset(members))
        return unless_refuted(in_bone.single_step(moves), 0)

    def _better(self, proposed: Transforms, starts: Transforms, kept: Transforms, least: float) -> Transforms:
        """`kept` with those `proposed` transforms that help, or `kept` itself if they gain under `least`."""

        def sharpening(index: int) -> float:
            return self._match(index, proposed).advantage(self._match(index, starts))

        chosen = {**kept, **proposed}
        for index, by_edges in for_images(self._run, sharpening, proposed).items():
            without = {i: each for i, each in chosen.items() if i != index}
            without |= {i: each for i, each in kept.items() if i == index}
            needed = 0 if by_edges > CLEARLY_BETTER else CLEARLY_BETTER
            # Tissue that is not quite exponential can favour a move that blurs the edges.
            if by_edges < -CLEARLY_BETTER or self._gain(chosen, without).significance <= needed:
                chosen = without
        # Neither a rigid move that was not worth correcting, nor the undoing of one, may count as a gain.
        rigid = {**kept, **{index: starts[index] for index in proposed if index in chosen}}
        gain = min(self._gain(chosen, rival) for rival in (kept, rigid))
        least = _LEAST_EDGE_GAIN if self._decays is None else least
        self._shows_motion |= gain.share > least / 2 and gain.significance > SIGNIFICANT
        return chosen if gain.share > least and gain.significance > SIGNIFICANT else kept

    def _gain(self, transforms: Transforms, rivals: Transforms) -> Gain:
        """By the decays. Without them, by the edges of the image that gains or loses most."""
        if self._decays is not None:
            return self._decays.gain(transforms, rivals)

        def by_edges(index: int) -> Gain:
            match, rival = self._match(index, transforms), self._match(index, rivals)
            return Gain(match.gains(rival).sum() / match.information.sum(), match.advantage(rival))

        changed = [index for index in self._stages if transforms.get(index) is not rivals.get(index)]
        return max(
            for_images(self._run, by_edges, changed).values(), key=lambda g: abs(g.share), default=Gain(0, 0)
        )
