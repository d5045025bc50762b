"""What the cases are about: knees and heads, simulated and measured, at each size."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from nibabel.affines import from_matvec

from scanside import samples
from tests import measured
from tests.motion.subjects import moved_in_plane, phantom, random_moves

SIZES = ("slice", "whole", "tenfold")
# `tiny` only loads the kernels. Ten knees have more slices, and ten heads a finer grid.
KNEES = {"tiny": (64, 64, 8), "slice": (256, 256, 1), "whole": (256, 256, 24), "tenfold": (256, 256, 240)}
HEADS = {"tiny": (32, 32, 4), "slice": (96, 96, 1), "whole": (96, 96, 32), "tenfold": (304, 304, 32)}
HEAD_MM = (220, 220, 100)


@dataclass(frozen=True, eq=False)
class Subject:
    values: np.ndarray
    """The images or the B1+ maps."""
    regions: np.ndarray | None = None
    """A knee's labels or a head's mask."""
    tsl_ms: tuple[float, ...] | None = None
    vops: np.ndarray | None = None

    def changed(self, change):
        return replace(self, values=change(self.values), regions=_if_given(change, self.regions))


def _if_given(change, array):
    return None if array is None else change(array)


def _with_slices(count, array):
    return array.take(range(count), axis=2, mode="wrap")


def _on_grid(shape, array):
    """By nearest neighbour."""
    picks = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(array.shape, shape))  # noqa: B905
    return array[np.ix_(*picks)]


@cache
def _simulated_knee(shape, tsl_ms):
    sample = samples.knee(shape, tsl_ms)
    return Subject(sample.images, sample.labels, tsl_ms)


def knee(size, tsl_ms=samples.PAPER_TSL_MS, change=None):
    """Beyond one knee its slices repeat, since simulating them would take longer than the fits."""
    subject = _simulated_knee(KNEES["whole" if size == "tenfold" else size], tsl_ms)
    subject = replace(subject, values=change(subject.values)) if change else subject
    return subject.changed(partial(_with_slices, KNEES[size][2]))


def _moved(images):
    moves = random_moves(np.random.default_rng(0), images.shape[-1], in_plane=True)
    return moved_in_plane(images, moves, np.array([0.55, 0.55]))


def _noise(images):
    return np.random.default_rng(0).rayleigh(20, images.shape).astype(np.float32)


knee_4_times = partial(knee, tsl_ms=(1, 10, 30, 60))
knee_32_times = partial(knee, tsl_ms=tuple(np.geomspace(0.2, 100, 32).round(2).tolist()))
knee_2_to_55_ms = partial(knee, tsl_ms=(2, 10, 25, 35, 45, 55))
moved_knee = partial(knee, change=_moved)
noise_alone = partial(knee, change=_noise)
stored_knee = partial(knee, change=lambda images: images.round().astype(np.int16))


def measured_knee(size):
    """Its four slices of 512×512 repeat, up to the simulated knee's voxels."""
    slices = {"tiny": 1, "slice": 1, "whole": 6, "tenfold": 60}[size]
    return acquired_knee(size).changed(partial(_with_slices, slices))


def acquired_knee(size):
    images, tsl_ms = measured.knee()
    return Subject(images, tsl_ms=tuple(tsl_ms.tolist()))


def prostate(size):
    images, times_ms, _ = measured.prostate()
    return Subject(images, tsl_ms=tuple(times_ms.round(1).tolist()))


def t2_phantom(size):
    images, times_ms, _ = phantom("philips")
    return Subject(images[..., np.argsort(times_ms)], tsl_ms=tuple(sorted(times_ms.tolist())))


@cache
def _simulated_head(shape, channels):
    sample = samples.head(shape, channels)
    return Subject(sample.b1, sample.mask)


def head_affine(shape):
    """Of a grid that spans `HEAD_MM` about the isocentre."""
    voxel_mm = np.divide(HEAD_MM, shape)
    return from_matvec(np.diag(voxel_mm), (voxel_mm - HEAD_MM) / 2)


def head(size, channels=8):
    """With more channels, ten times a head would take long to simulate, so one head's voxels repeat."""
    subject = _simulated_head(HEADS["whole" if size == "tenfold" and channels > 8 else size], channels)
    return subject.changed(partial(_on_grid, HEADS[size]))


head_16_channels = partial(head, channels=16)
head_32_channels = partial(head, channels=32)


@cache
def measured_head(name):
    """Its middle slice, itself, or itself with its voxels repeated."""

    def at(size):
        subject = acquired_b1(name)(size)
        if size == "whole":
            return subject
        x, y, z = subject.values.shape[:3]
        shape = (round(x * 10**0.5), round(y * 10**0.5), z) if size == "tenfold" else (x, y, 1)
        return subject.changed(partial(_on_grid, shape))

    return at


@cache
def acquired_b1(name):
    def at(size):
        b1, mask, vops = measured.b1_set(name)
        return Subject(b1, mask, vops=vops)

    return at
