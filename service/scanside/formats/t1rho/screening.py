"""Looks over a loaded T1ρ series for faults that would fit to plausible wrong maps.

Each is sought in a small sample, so that a sound series costs next to nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from scanside.errors import InputError
from scanside.formats.limits import Reading
from scanside.formats.t1rho.scan_choice import field_maps_error
from scanside.t1rho.inputs import kept_images
from scanside.wording import listed

_SAMPLES_PER_AXIS = 16, 16, 128
_FEWEST_SAMPLES = 16
_STANDARD_ERRORS = 6
_CLEAR_RISE = 0.05
_CHANNEL_CONTRAST = 1.3
_CLEAR_DEPARTURES = {1: 0.12, 2: 0.03}
"""Of the signal, from the decay of the others, for one image and for two: more than measured series show."""
_TISSUE_PERCENTILE = 98
_CLEAR_SIGNAL = 0.1
"""Of the tissue's level."""
_CEILINGS = (2**12 - 1, 2**15 - 1, 2**16 - 1)
_FEWEST_CLIPPED = 3
_FEWEST_ZEROS = 6
_ZEROS_PER_LOW = 3
_BLOCKS_PER_AXIS = 8, 8, 4
_BLOCK_VOXELS = 36
_HARMLESS_TURN_RAD = math.radians(5)
_TURN_STANDARD_ERRORS = 4
_MANY_TURNED = 0.25


@dataclass(frozen=True)
class Screening:
    """Loaded `(x, y, z, n)` or `(x, y, n)` images, their preparation times, and the option `skip`."""

    images: NDArray[Any]
    times_ms: Sequence[float]
    skip: Sequence[float] | Literal["first"] | None
    reading: Reading
    is_one_decay: bool = True
    """False with T2 preparations or several frequencies, where a later image may be the brighter."""

    @cached_property
    def _order(self) -> list[int]:
        """The images that will be fitted, by rising time."""
        kept = np.arange(len(self.times_ms))[kept_images(np.array(self.times_ms, float), self.skip)]
        return sorted(kept.tolist(), key=self.times_ms.__getitem__)

    @cached_property
    def _times(self) -> NDArray[np.float64]:
        return np.array(self.times_ms, float)[self._order]

    @cached_property
    def _places(self) -> list[NDArray[np.intp]]:
        """The sample's indices along each axis."""
        return list(map(_spread, self._stack.shape[:3], _SAMPLES_PER_AXIS))

    @cached_property
    def _planes(self) -> NDArray[np.float64]:
        """`(voxels, slices, images)`: magnitudes."""
        xs, ys, zs = self._places
        sample = self._stack[xs[:, None, None], ys[:, None], zs][..., self._order]
        return np.asarray(np.abs(sample * 1.0), np.float64).reshape(-1, *sample.shape[2:])

    @cached_property
    def _sample(self) -> NDArray[np.float64]:
        """`(voxels, images)`: those of them that are finite."""
        return np.asarray(self._planes[np.isfinite(self._planes).all(axis=-1)])

    @property
    def _stack(self) -> NDArray[Any]:
        return self.images if self.images.ndim == 4 else self.images[:, :, None]

    @np.errstate(all="ignore")
    def screened(
        self, paired_by_order: bool, acquired: Sequence[int] = ()
    ) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The images to fit, and the voxels to leave out because an image has no true value there.

        Given the images' indices as they were `acquired`, it also looks for a second kind of preparation.
        """
        if len(self._order) < 2 or len(self._sample) < _FEWEST_SAMPLES:
            return self.images, None
        self._refuse_copies()
        if self._looks_like_channels():
            raise field_maps_error()
        false, gaps = self._false_values(), None
        whole = self._sample if false is None else self._sample[self._sample.all(axis=1)]
        self._check_decay(whole, refuse=paired_by_order)
        self._refuse_second_run(whole, [index for index in acquired if index in self._order])
        images = self.images
        if false is not None:
            # A mask alone would stay behind when motion correction moves such a value to another voxel.
            gaps = np.asarray(false.any(axis=-1))
            images = np.where(false & images.any(axis=-1, keepdims=True), np.float32(np.nan), images)
        if images.dtype.kind != "c" or not self._phase_turns():
            return images, gaps
        self.reading.warn(
            "The phase changes from image to image, which a complex fit would take for decay, so the "
            "magnitudes were fitted."
        )
        return np.abs(images), gaps

    def _refuse_copies(self) -> None:
        sample = self._sample
        if (sample == sample[:, :1]).all():
            return  # No decay at all, which the fit itself reports.
        seen: dict[bytes, int] = {}
        for index, values in zip(self._order, sample.T, strict=True):
            other = seen.setdefault(values.tobytes(), index)
            times = self.times_ms[other], self.times_ms[index]
            may_be_copy = times[0] != times[1] and len(np.unique(values)) >= _FEWEST_SAMPLES
            if may_be_copy and np.array_equal(self.images[..., other], self.images[..., index], True):
                raise InputError(
                    f"images: those at {listed(times)} are the same image, duplicated. "
                    "Send the missing one, or leave the copy out with skip."
                )

    def _looks_like_channels(self) -> bool:
        """Whether, as in a coil's maps, each of several images is much the brightest over a smooth region."""
        planes, (xs, ys, zs) = np.where(self._planes < np.inf, self._planes, 0), self._places
        peaks = planes.max(axis=-1)
        bright = peaks > _CLEAR_SIGNAL * peaks.max()
        outshone = bright & (peaks > _CHANNEL_CONTRAST * planes[..., 0])
        if np.count_nonzero(outshone) < max(_FEWEST_SAMPLES, 0.3 * np.count_nonzero(bright)):
            return False
        # In noise the lead is lost two voxels on. In a wrong order, one image has it everywhere.
        nearby = np.abs(self._stack[np.ix_((xs + 2) % len(self._stack), ys, zs)][..., self._order] * 1.0)
        brightest = planes.argmax(axis=-1)
        nearby = nearby.reshape(planes.shape)
        persists = np.take_along_axis(nearby, brightest[..., None], -1)[..., 0] > nearby[..., 0]
        return bool(
            persists[outshone].mean() > 0.85 and np.bincount(brightest[bright]).max() < 0.6 * bright.sum()
        )

    def _check_decay(self, sample: NDArray[np.float64], refuse: bool) -> None:
        """Signal falls with time. With `refuse`, a clear rise is an error, and otherwise a warning."""
        if len(sample) < _FEWEST_SAMPLES or not self.is_one_decay:
            return
        rises = sample[:, 1:] - sample[:, :-1]
        if all(np.ones(len(sample)) @ rises <= 0):
            return
        noise = _STANDARD_ERRORS * rises.std(axis=0) / math.sqrt(len(sample))
        clear = rises.mean(axis=0) > np.maximum(_CLEAR_RISE * sample.mean(axis=0)[:-1], noise)
        for step in np.flatnonzero(clear & (np.diff(self._times) > 0))[:1]:
            earlier, later = self._times[step : step + 2]
            cause = f"the image at {later:g} ms is clearly brighter than the one at {earlier:g} ms"
            if refuse:
                raise InputError(
                    f"tsl_ms: {cause}, so the times are not in the images' order, or the images differ in "
                    "gain. Correct the order, or leave that image out with skip."
                )
            self.reading.warn(
                f"Signal should fall with time, but {cause}. Check the order of the times, or skip that one."
            )

    def _refuse_second_run(self, sample: NDArray[np.float64], acquired: list[int]) -> None:
        """MAPSS runs through its spin locks, and then through T2 preparations, which decay at another rate.

        Under one preparation, the log of the mean signal bends one way. So between two times it lies between
        their chord and the chords on either side, and the second run must too.
        """
        times = np.array(self.times_ms, float)[acquired]
        (restarts,) = (times[1:] < times[:-1]).nonzero()
        if len(restarts) != 1 or len(sample) < _FEWEST_SAMPLES or restarts[0] < 2:
            return
        split, level = restarts[0] + 1, sample.mean(axis=1)
        first, second = times[:split], times[split:]
        bright = sample[level > np.percentile(level, _TISSUE_PERCENTILE) / 2]
        if len(bright) < _FEWEST_SAMPLES:
            return
        shares = bright[:, [self._order.index(index) for index in acquired]] / bright.mean(axis=1)[:, None]
        logs = np.log(mean := shares.mean(axis=0))
        errors = (shares.std(axis=0) / mean)[split:] / math.sqrt(len(shares))
        chords = np.clip(np.searchsorted(first, second) + np.array([[-2], [-1], [0]]), 0, split - 2)
        slopes = np.diff(logs[:split]) / np.diff(first)
        off = logs[split:] - logs[chords] - slopes[chords] * (second - first[chords])
        if second[0] == first[0]:  # A run that starts again from the top has a gain of its own.
            off -= logs[split] - logs[0]
        is_within = (second > first[0]) & (second <= first[-1])
        # One odd image in a long series is more likely a faulty one, which the fit's status reports.
        needed = 1 if is_within.sum() == 1 and split == 3 else 2
        least = np.maximum(_CLEAR_DEPARTURES[needed], _STANDARD_ERRORS * errors)
        if any(((side * off > least).all(axis=0) & is_within).sum() >= needed for side in (1, -1)):
            raise InputError(
                f"images: are not one decay: those at {listed(second.tolist())} do not lie on the curve of "
                f"those at {listed(first.tolist())}. If they have a T2 preparation, as in MAPSS, give "
                "t2_prep_ms for each image; if another frequency, give spin_lock_hz. Else leave faulty "
                "images out with skip, or fit them anyway with t2_prep_ms=0."
            )

    def _false_values(self) -> NDArray[np.bool_] | None:
        """A lost slice, a threshold or a registration's padding leaves 0; too much gain, the ceiling."""
        sample, ceiling = self._sample, self._sample.max()
        at_ceiling = ((sample == ceiling).sum(axis=0) >= _FEWEST_CLIPPED) & (ceiling in _CEILINGS)
        false = None
        for value, is_faulty, cause in (
            (0, self._false_zeros(), "are 0 where the other images show signal"),
            (ceiling, at_ceiling, f"are clipped at {ceiling:g}"),
        ):
            (faulty,) = is_faulty.nonzero()
            if faulty.size == 0:
                continue
            in_faulty = np.isin(np.arange(self.images.shape[-1]), np.take(self._order, faulty))
            values = (self.images == value) & in_faulty
            found = values.any(axis=-1)
            lost = np.count_nonzero(found & (self.images != 0).any(axis=-1))
            where = f"in the image{'s' * (faulty.size > 1)} at {listed(self._times[faulty].tolist())}"
            if not self.images[~found].any():
                raise InputError(f"images: all voxels {where} {cause}. Export again, or use skip.")
            self.reading.warn(
                f"{lost:,} voxels were not fitted, since {where} they {cause}. To fit them, send the images "
                "as they were measured, or use skip."
            )
            false = values if false is None else false | values
        return false

    def _false_zeros(self) -> NDArray[np.bool_]:
        """Which images are 0 though a later one, or the decay so far, calls for signal."""
        planes, elapsed = self._planes, self._times - self._times[0]
        first = planes[..., :1]
        if (self._sample.any(axis=1) == self._sample.all(axis=1)).all():
            return np.zeros(len(elapsed), bool)
        expected = np.zeros_like(planes)
        expected[..., :-1] = np.maximum.accumulate(planes[..., :0:-1], axis=-1)[..., ::-1]
        onward = first * np.minimum(planes[..., 1:-1] / first, 1) ** (elapsed[2:] / elapsed[1:-1])
        expected[..., 2:] = np.fmax(expected[..., 2:], onward * (elapsed[1:-1] > 0))
        peaks = planes.max(axis=-1, keepdims=True)
        level = np.percentile(peaks[(peaks > 0) & np.isfinite(peaks)], _TISSUE_PERCENTILE)
        due = (expected > _CLEAR_SIGNAL * level) & (peaks > level / 2)
        zeros, low = ((due & cut).sum(axis=0) for cut in (planes == 0, planes < _CLEAR_SIGNAL * level))
        # Noise that takes some voxels to 0 leaves more just above it. A fault may be in one slice or in all.
        excess = zeros - _ZEROS_PER_LOW * (low - zeros)
        faulty = np.maximum(excess.max(axis=0), excess.sum(axis=0)) >= _FEWEST_ZEROS
        # So does an edge that moved. But noise scatters its zeros, where a fault leaves whole patches.
        in_patches = self._amid_zeros(due & (planes == 0))
        return np.asarray(faulty | ((in_patches >= _FEWEST_ZEROS) & (2 * in_patches > zeros.sum(axis=0))))

    def _amid_zeros(self, chosen: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Per image, how many chosen samples of `_planes` lie in a 3×3 patch of zeros."""
        stack, (xs, ys, zs) = self._stack, self._places
        voxel, z, place = np.nonzero(chosen)
        x, y, around = xs[voxel // len(ys)], ys[voxel % len(ys)], np.array([-1, 0, 1])
        lone = (x < 1) | (y < 1) | (x > stack.shape[0] - 2) | (y > stack.shape[1] - 2)
        x, y = (x + around[:, None, None]) % stack.shape[0], (y + around[:, None]) % stack.shape[1]
        lone |= stack[x, y, zs[z], np.take(self._order, place)].any(axis=(0, 1))
        return np.bincount(place[~lone], minlength=len(self._order))

    def _phase_turns(self) -> bool:
        """Whether, in many bright blocks, some image's phase is clearly not the first one's."""
        stack = self._stack
        height = min(stack.shape[1], max(math.isqrt(_BLOCK_VOXELS), _BLOCK_VOXELS // stack.shape[0]))
        sizes = min(stack.shape[0], _BLOCK_VOXELS // height), height, 1
        if math.prod(sizes) < _FEWEST_SAMPLES:
            return False
        windows = np.lib.stride_tricks.sliding_window_view(stack, sizes, (0, 1, 2))
        blocks = windows[np.ix_(*map(_spread, windows.shape[:3], _BLOCKS_PER_AXIS))]
        blocks = blocks.reshape(-1, stack.shape[3], math.prod(sizes))[:, self._order].astype(np.complex128)
        energy = np.nan_to_num(np.mean(np.abs(blocks[:, 0]) ** 2, axis=-1), posinf=0)
        blocks = blocks[energy >= _CLEAR_SIGNAL * np.percentile(energy, _TISSUE_PERCENTILE)]
        products = blocks[:, 1:] * blocks[:, :1].conj()
        mean = products.mean(axis=-1)
        across = (products * (mean.conj() / np.abs(mean))[..., None]).imag
        error_rad = across.std(axis=-1) / math.sqrt(math.prod(sizes) - 1) / np.abs(mean)
        turn_rad = np.minimum(np.abs(np.angle(mean)), 1)
        turned = turn_rad > np.maximum(_HARMLESS_TURN_RAD, _TURN_STANDARD_ERRORS * error_rad)
        return bool(turned.sum(axis=0).max() > _MANY_TURNED * np.count_nonzero(mean[:, 0]))


def _spread(size: int, count: int) -> NDArray[np.intp]:
    """Indices from one end of an axis to the other."""
    count = min(size, count)
    return np.arange(count) * (size - 1) // max(count - 1, 1)
