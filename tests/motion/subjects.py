"""Series with known motion, made without the code under test."""

import io
import zipfile

import numpy as np
import pydicom
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.measured import DATA

KNEE_VOXEL_MM = (0.3125, 0.3125, 1.5)
FIELD_MM = np.array([140.0, 140.0, 72.0])
TSL_MS = np.array([0.0, 10.0, 20.0, 40.0, 60.0, 80.0])

# Amplitude and T1rho in ms.
AIR, FAT, MUSCLE, MARROW, CORTEX = (0, 1), (0.35, 85), (0.8, 30), (0.2, 75), (0.03, 5)
CARTILAGE, FLUID, MENISCUS = (1.0, 42), (1.1, 400), (0.5, 16)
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


class SimulatedKnee:
    """An analytic knee, so that moving it takes no interpolation. Coil shading stays where it is."""

    def __init__(self, shape=(256, 256, 24), tsl_ms=TSL_MS):
        self.tsl_ms = np.asarray(tsl_ms, float)
        self.voxel_mm = FIELD_MM / shape
        if shape[2] < 10:
            self.voxel_mm[2] = 3.0
        axes = [(np.arange(n) - (n - 1) / 2) * size for n, size in zip(shape, self.voxel_mm, strict=True)]
        self.points_mm = np.stack(np.meshgrid(*axes, indexing="ij")).astype(np.float32)

    def series(self, moves=None, *, seed=0, noise=0.02, tibia_moves=None):
        """Complex images. With `tibia_moves`, the leg below the joint moves by those instead."""
        moves = np.zeros((len(self.tsl_ms), 6)) if moves is None else moves
        images = np.stack([self._image(*pair) for pair in zip(moves, self.tsl_ms, strict=True)], axis=-1)
        if tibia_moves is not None:
            below = self.points_mm[1, ..., None] > 5
            images = np.where(below, self.series(tibia_moves, noise=0).real, images)
        draws = np.random.default_rng(seed).standard_normal((*images.shape, 2), np.float32)
        return images + np.float32(noise) * draws.view(np.complex64)[..., 0]

    def cartilage(self):
        """The femur's, where it faces the tibia."""
        depth_mm, _ = self._outside(self.points_mm, *_FEMUR)
        facing = (self.points_mm[1] > -12) & (np.abs(self.points_mm[2]) < 12)
        return (depth_mm > 0.3) & (depth_mm < 2.2) & facing

    def tibia(self):
        return (self._outside(self.points_mm, *_TIBIA)[0] < 0) | (
            self._outside(self.points_mm, *_SHAFT)[0] < 0
        )

    def _image(self, move, time_ms):
        shifted = self.points_mm - move[:3, None, None, None].astype(np.float32)
        points = np.einsum("ji,j...->i...", _rotation(move).astype(np.float32), shifted)
        image = np.zeros(points.shape[1:], np.float32)
        for centre, half_axes, (amplitude, t1rho_ms) in _PARTS:
            reach = (np.add(half_axes, 10 + self.voxel_mm) / self.voxel_mm).astype(int)
            middle = (np.divide(centre, self.voxel_mm) + np.divide(image.shape, 2)).astype(int)
            box = tuple(slice(max(0, at - by), at + by) for at, by in zip(middle, reach, strict=True))
            _, voxels = self._outside(points[(slice(None), *box)], centre, half_axes)
            share = 0.5 - 0.5 * np.tanh(1.6 * voxels)  # Partial volume: an edge takes about a voxel.
            image[box] += share * (np.float32(amplitude * np.exp(-time_ms / t1rho_ms)) - image[box])
        return image * (1 + 0.004 * self.points_mm[0] - 0.002 * self.points_mm[2])

    def _outside(self, points, centre, half_axes):
        """The distance beyond an ellipsoid's surface, in mm and in voxels."""
        centre, half_axes, voxel_mm = np.float32([centre, half_axes, self.voxel_mm])[..., None, None, None]
        scaled = (points - centre) / half_axes
        radius = np.sqrt((scaled**2).sum(0))
        normal = scaled / half_axes
        return [(radius - 1) * radius / np.sqrt(((normal * by) ** 2).sum(0) + 1e-12) for by in (1, voxel_mm)]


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
