"""Series with known motion, made without the code under test."""

import io
import zipfile

import nibabel
import numpy as np
import pydicom
from scipy import ndimage
from scipy.spatial.transform import Rotation

from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.options import T1rhoOptions
from tests.measured import DATA

KNEE_3D = DATA / "t1rho" / "knee-3d"
KNEE_VOXEL_MM = (0.3125, 0.3125, 1.5)
FIELD_MM = np.array([140.0, 140.0, 72.0])
TSL_MS = np.array([0.0, 10.0, 20.0, 40.0, 60.0, 80.0])

# Amplitude and T1rho in ms.
AIR, FAT, MUSCLE, MARROW, CORTEX = (0, 1), (0.35, 85), (0.8, 30), (0.2, 75), (0.03, 5)
DEEP_CARTILAGE, CARTILAGE, FLUID, MENISCUS = (0.9, 32), (1.0, 48), (1.1, 400), (0.5, 16)
_FEMUR = (2, -22, 0), (27, 23, 25)
_TIBIA = (0, 27, 1), (29, 19, 27)
_SHAFT = (-2, 62, 1), (16, 42, 16)
# Centre and half-axes in mm of ellipsoids, each painted over those before it.
_PARTS = [
    ((0, 0, 0), (60, 150, 52), FAT),
    ((22, -45, 3), (30, 60, 36), MUSCLE),
    ((25, 50, -4), (27, 55, 33), MUSCLE),
    ((-28, -58, 5), (17, 30, 28), MUSCLE),
    ((-27, -12, 6), (9, 15, 14), FLUID),
    ((31, 0, -8), (7, 8, 11), FLUID),
    ((-21, 4, 0), (8, 4, 20), MENISCUS),
    ((21, 4, 0), (8, 4, 20), MENISCUS),
    ((44, -10, 10), (2.5, 50, 3), FLUID),
    (_FEMUR[0], np.add(_FEMUR[1], 2.5), CARTILAGE),
    (_TIBIA[0], np.add(_TIBIA[1], 2.0), CARTILAGE),
    (_FEMUR[0], np.add(_FEMUR[1], 1.2), DEEP_CARTILAGE),
    (_TIBIA[0], np.add(_TIBIA[1], 1.0), DEEP_CARTILAGE),
    ((0, -60, 0), (17, 45, 16), CORTEX),
    (*_SHAFT, CORTEX),
    (*_FEMUR, CORTEX),
    (*_TIBIA, CORTEX),
    ((0, -60, 0), (14, 45, 13), MARROW),
    ((-2, 62, 1), (13, 42, 13), MARROW),
    (_FEMUR[0], np.add(_FEMUR[1], -1.0), MARROW),
    (_TIBIA[0], np.add(_TIBIA[1], -1.0), MARROW),
    ((-43, -24, 0), (7, 16, 16), CARTILAGE),
    ((-45, -24, 0), (6, 16, 16), MARROW),
]
_LESIONS = [((x, y, 0), (3, 1.2, 6), (1.0, 65)) for x, y in ((2, 2.2), (-12, -0.8), (8, 7.8))]

BLOOD = 0.35, 150
_LIVER = (-40, -5, 0), (80, 62, 85)
_LIVER_LESION = (-70, 15, 0), (9, 9, 12), (0.9, 65)
_ABDOMEN = [
    ((0, 0, 0), (150, 400, 170), FAT),
    ((0, 0, 0), (138, 380, 158), MUSCLE),
    ((0, 0, 0), (127, 360, 147), (0.4, 80)),
    ((-58, -105, 0), (58, 85, 90), (0.04, 20)),
    ((62, -100, 0), (54, 80, 90), (0.04, 20)),
    ((15, -85, 10), (38, 35, 40), (0.75, 55)),
    ((88, 0, -10), (28, 42, 45), (1.0, 75)),
    ((45, -5, 15), (22, 30, 35), (0.9, 250)),
    ((-60, 98, -10), (26, 45, 35), (0.95, 95)),
    ((62, 88, -10), (26, 45, 35), (0.95, 95)),
    (*_LIVER, (0.9, 44)),
]


def random_moves(rng, count, *, in_plane=False, shift_mm=3.0, angle_deg=2.0):
    """`(count, 6)`: shifts in mm and rotation vectors in degrees, each up to its limit. The first is 0."""
    moves = rng.uniform(-1, 1, (count, 6)) * np.repeat([shift_mm, angle_deg], 3)
    moves[0] = 0
    return moves * [1, 1, 0, 0, 0, 1] if in_plane else moves


def reported_moves(report):
    return np.array([image["shift"] + image["rotation_deg"] for image in report["images"]])


def move_errors(found, true):
    """The length of each shift's error in mm, and of each rotation's in degrees."""
    return np.linalg.norm((found - true).reshape(-1, 2, 3), axis=2).T


def _rotation(move):
    return Rotation.from_rotvec(move[3:], degrees=True).as_matrix()


def moved_in_plane(images, moves, voxel_mm):
    """Each image moved by SciPy's quintic spline."""
    moved = np.array(images, np.float32)
    centre = (np.array(images.shape[:2]) - 1) / 2
    for index in np.flatnonzero(moves.any(1)):
        back = _rotation(moves[index])[:2, :2].T
        offset = centre - back @ (centre + moves[index, :2] / voxel_mm[:2])
        for plane in np.moveaxis(moved[..., index], 2, 0):
            plane[:] = ndimage.affine_transform(plane, back, offset, order=5, mode="reflect")
    return moved


class Simulated:
    """An analytic subject, so that moving it takes no interpolation. Coil shading stays where it is."""

    def __init__(self, shape, tsl_ms, field_mm, parts):
        self.tsl_ms = np.asarray(tsl_ms, float)
        self.parts = parts
        self.voxel_mm = np.divide(field_mm, shape)
        if shape[2] < 10:
            self.voxel_mm[2] = field_mm[2] / 24
        axes = [(np.arange(n) - (n - 1) / 2) * size for n, size in zip(shape, self.voxel_mm, strict=True)]
        self.points_mm = np.stack(np.meshgrid(*axes, indexing="ij")).astype(np.float32)

    @property
    def affine(self):
        return nibabel.affines.from_matvec(np.diag(self.voxel_mm), self.points_mm[:, 0, 0, 0].astype(float))

    def before(self, move):
        """Where the tissue in each voxel lay before a rigid move."""
        shifted = self.points_mm - np.float32(move[:3])[:, None, None, None]
        return np.einsum("ji,j...->i...", _rotation(move).astype(np.float32), shifted)

    def paint(self, points, brightness, parts=None):
        """The subject at `points`, with each tissue as bright as `brightness(amplitude, t1rho_ms)`."""
        image = np.zeros(points.shape[1:], np.float32)
        slack_mm = np.abs(points - self.points_mm)[:, ::4, ::4].max() + 3 * self.voxel_mm
        for centre, half_axes, tissue in parts or self.parts:
            reach = (np.add(half_axes, slack_mm) / self.voxel_mm).astype(int) + 1
            middle = (np.divide(centre, self.voxel_mm) + np.divide(image.shape, 2)).astype(int)
            box = tuple(slice(max(0, at - by), max(0, at + by)) for at, by in zip(middle, reach, strict=True))
            _, voxels = self._outside(points[(slice(None), *box)], centre, half_axes)
            share = 0.5 - 0.5 * np.tanh(1.6 * voxels)  # Partial volume: an edge takes about a voxel.
            image[box] += share * (np.float32(brightness(*tissue)) - image[box])
        across, _, through = self.points_mm / np.ptp(self.points_mm[0])
        return image * (1 + 0.56 * across - 0.28 * through)

    def _series(self, points, seed, noise):
        images = np.stack(
            [
                self.paint(each, lambda amplitude, t1rho_ms, ms=ms: amplitude * np.exp(-ms / t1rho_ms))
                for each, ms in zip(points, self.tsl_ms, strict=True)
            ],
            axis=-1,
        )
        draws = np.random.default_rng(seed).standard_normal((*images.shape, 2), np.float32)
        return images + np.float32(noise) * draws.view(np.complex64)[..., 0]

    def _outside(self, points, centre, half_axes):
        """The distance beyond an ellipsoid's surface, in mm and in voxels."""
        centre, half_axes, voxel_mm = np.float32([centre, half_axes, self.voxel_mm])[..., None, None, None]
        scaled = (points - centre) / half_axes
        radius = np.sqrt((scaled**2).sum(0)) + 1e-6
        normal = scaled / half_axes
        return [(radius - 1) * radius / np.sqrt(((normal * by) ** 2).sum(0) + 1e-20) for by in (1, voxel_mm)]


class SimulatedKnee(Simulated):
    """With `lesions`, three spots of the cartilage have a longer T1rho and the same amplitude."""

    def __init__(self, shape=(256, 256, 24), tsl_ms=TSL_MS, *, lesions=False):
        super().__init__(shape, tsl_ms, FIELD_MM, _PARTS[:13] + _LESIONS * lesions + _PARTS[13:])

    def series(self, moves=None, *, seed=0, noise=0.02, tibia_moves=None):
        """Complex images. With `tibia_moves`, the leg below the joint moves by those instead."""
        moves = np.zeros((len(self.tsl_ms), 6)) if moves is None else moves
        pairs = zip(moves, moves if tibia_moves is None else tibia_moves, strict=True)
        return self._series((self.bent(*pair) for pair in pairs), seed, noise)

    def deformed(self, amplitudes_mm, *, seed=0, noise=0.02):
        """Complex images, each bent smoothly by up to its own amplitude."""
        x, y, z = self.points_mm
        field = np.stack([np.sin(y / 30), np.cos(x / 35) * np.cos(y / 60), 0.5 * np.sin(x / 40 + z / 50)])
        return self._series((self.points_mm - np.float32(mm) * field for mm in amplitudes_mm), seed, noise)

    def bent(self, move, tibia_move):
        """Where the tissue in each voxel lay before each bone moved. The joint's space stretches between."""
        upper = self.before(move)
        if np.array_equal(move, tibia_move):
            return upper
        lower = self.before(tibia_move)
        gap_mm = np.maximum(upper[1] - lower[1], 0)
        return upper + np.clip((upper[1] - 4.25) / (1 + gap_mm), 0, 1) * (lower - upper)

    def cartilage(self):
        """The femur's, where it faces the tibia."""
        return np.isin(self.layers(), (1, 2))

    def layers(self, points=None):
        """1 and 2 in deep and superficial femoral cartilage, 3 and 4 in tibial, where the bones face."""
        points = self.points_mm if points is None else points
        labels = np.zeros(points.shape[1:], np.uint8)
        facing = (np.abs(points[1] - 2) < 14) & (np.abs(points[2]) < 12)
        for label, bone, thickness_mm in (1, _FEMUR, 2.2), (3, _TIBIA, 1.8):
            depth = self._outside(points, *bone)[0] / thickness_mm
            labels[facing & (depth > 0.14) & (depth < 1)] = label
            labels[facing & (depth > 0.57) & (depth < 1)] = label + 1
        return labels


class SimulatedLiver(Simulated):
    """A coronal abdomen. The liver has vessels, and a lesion that differs in T1rho alone."""

    def __init__(self, shape=(192, 192, 1), tsl_ms=(0, 10, 20, 30, 50), *, seed=0):
        rng = np.random.default_rng(seed)
        count, depth = (14, 0) if shape[2] == 1 else (60, 45)
        vessels = [
            (np.add((-45, -5, 0), rng.uniform(-1, 1, 3) * (50, 35, depth)), rng.permuted([4, 5, 18]), BLOOD)
            for _ in range(count)
        ]
        super().__init__(shape, tsl_ms, (320, 320, 120), [*_ABDOMEN, *vessels, _LIVER_LESION])

    def series(self, breaths_mm=None, *, seed=0, noise=0.02):
        """Complex images, in each of which the diaphragm is so many mm lower. The body's wall stays."""
        x, y, z = self.points_mm
        reach = np.exp(-((x / 115) ** 4) - ((y + 30) / 150) ** 2 - (z / 200) ** 2)
        field = np.stack([0.15 * reach * x / 100, reach, 0.2 * reach * (self.points_mm.shape[3] > 1)])
        breaths_mm = np.zeros(len(self.tsl_ms)) if breaths_mm is None else breaths_mm
        return self._series((self.points_mm - np.float32(mm) * field for mm in breaths_mm), seed, noise)

    def liver(self):
        return self._outside(self.points_mm, *_LIVER)[0] < 0


class Layers:
    """A still series with labels on its grid, against which to hold the same series moved."""

    def __init__(self, images, tsl_ms, voxel_mm, labels):
        self.images, self.tsl_ms, self.voxel_mm, self.labels = images, tsl_ms, tuple(voxel_mm), labels
        self.whole = fit(images, tsl_ms, T1rhoOptions(motion="none"), Run(), voxel_mm=self.voxel_mm)
        self.still_ms = self.medians_ms(self.whole)

    def fit(self, images, motion="auto"):
        return fit(images, self.tsl_ms, T1rhoOptions(motion=motion), Run(), voxel_mm=self.voxel_mm)

    def medians_ms(self, result, labels=None):
        labels = self.labels if labels is None else labels
        return np.array([np.nanmedian(result.maps["t1rho_ms"][labels == label]) for label in (1, 2, 3, 4)])

    def worst_layer(self, images, motion="auto"):
        """The largest relative change of a layer's median."""
        return np.abs(self.medians_ms(self.fit(images, motion)) / self.still_ms - 1).max()


def knee_3d():
    """`(images, tsl_ms)` of the measured knee's 16 slices."""
    return np.asarray(nibabel.load(KNEE_3D / "images.nii.gz").dataobj), np.array([1.0, 10, 30, 60])


def knee_3d_layers():
    """With the labels of its DESS scan, placed by a rigid move that was found once and checked by eye."""
    drawn = np.asarray(nibabel.load(KNEE_3D / "labels_on_dess.nii.gz").dataobj)
    move, voxel_mm = np.array([0.43, -0.25, -0.93, -0.44, -1.3, 0.07]), np.array(KNEE_VOXEL_MM)
    centre, matrix = (np.array(drawn.shape) - 1) / 2, _rotation(move) * voxel_mm / voxel_mm[:, None]
    labels = ndimage.affine_transform(drawn, matrix, centre + move[:3] / voxel_mm - matrix @ centre, order=0)
    return Layers(*knee_3d(), KNEE_VOXEL_MM, labels)


def moved_3d(knee, moves, *, tibia_only=False):
    """The measured `Layers` moved by SciPy's cubic spline. The tibia moves from midway between the labels."""
    voxel_mm, voxels = np.reshape(knee.voxel_mm, (3, 1, 1, 1)), np.indices(knee.labels.shape, np.float32)
    centre = np.reshape([135, 175 if tibia_only else 119.5, 7.5], (3, 1, 1, 1))
    if tibia_only:
        femur, tibia = (
            ndimage.distance_transform_edt(~np.isin(knee.labels, own), knee.voxel_mm)
            for own in ((1, 2), (3, 4))
        )
        rows = np.where((tibia < femur) & (voxels[1] > 135), voxels[1], np.inf).min(1, keepdims=True)
        joint = ndimage.gaussian_filter(np.clip(rows - 0.5, 146, 156), (4, 0, 1), mode="nearest")
    moved = knee.images.astype(np.float32)
    for index in np.flatnonzero(moves.any(1)):
        shifted = (voxels - centre) * voxel_mm - moves[index, :3, None, None, None]
        field = np.einsum("ji,j...->i...", _rotation(moves[index]), shifted) / voxel_mm + centre - voxels
        if tibia_only:
            field *= np.clip((voxels[1] - joint + 1.5) / (3 + np.maximum(-field[1], 0)), 0, 1)
        moved[..., index] = ndimage.map_coordinates(moved[..., index], voxels + field, mode="mirror")
    return moved


def other_contrast(amplitude, t1rho_ms):
    """A brightness for `Simulated.paint` under which fat is bright and fluid dark."""
    return np.interp(
        t1rho_ms, [1, 5, 16, 30, 32, 48, 75, 85, 400], [0, 0.02, 0.2, 0.45, 0.6, 0.65, 0.9, 1, 0.15]
    )


def knee_cartilage(images):
    """The bright band between the measured knee's femur and tibia."""
    region = np.zeros(images.shape[:3], bool)
    region[195:305, 325:350] = True
    return region & (images[..., 0] > 0.5 * np.percentile(images[..., 0][region], 99))


def phantom(maker):
    """`(images, echo_times_ms, voxel_mm)` of the measured phantom."""
    with zipfile.ZipFile(DATA / "t1rho" / "phantom-t2" / f"{maker}_dicom.zip") as archive:
        files = [pydicom.dcmread(io.BytesIO(archive.read(name))) for name in archive.namelist()]
    images = np.stack([file.pixel_array.T for file in files], axis=-1)
    return (
        images,
        np.array([float(file.EchoTime) for file in files]),
        (*map(float, files[0].PixelSpacing), 5.0),
    )
