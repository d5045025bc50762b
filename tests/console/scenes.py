"""Simulated inputs that the tests of the report, the client and the page share."""

import numpy as np

from scanside import samples

HEAD = samples.head((32, 32, 4))
KNEE = samples.knee((48, 48, 2))
_FACTORS = np.random.default_rng(0).standard_normal((5, 8, 16)).view(complex)
VOPS = _FACTORS @ _FACTORS.conj().swapaxes(1, 2)

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
FORMULA = "=HYPERLINK(A1)"


def moved_knee(image=3, voxels=2):
    """One slice, of which one image has moved along x."""
    knee = samples.knee((128, 128, 1), noise=0.005)
    knee.images[..., image] = np.roll(knee.images[..., image], voxels, axis=0)
    return knee


def orientations():
    """`(affine, sides)` for slices whose corner voxel lies at the top left of the upright picture."""
    right, anterior, superior = np.eye(3)
    for across, down, sides in (
        (-right, -anterior, "RLAP"),
        (-right, -superior, "RLSI"),
        (-anterior, -superior, "APSI"),
    ):
        affine = np.eye(4)
        affine[:3, :3] = np.column_stack([across, 2 * down, 3 * np.cross(across, down)])
        yield affine, sides


def restored(images, affine, swap, flip_x, flip_y):
    """The same scan with its in-plane axes stored another way."""
    for axis in np.flatnonzero([flip_x, flip_y]):
        turn = np.eye(4)
        turn[axis, axis], turn[axis, 3] = -1, images.shape[axis] - 1
        images, affine = np.flip(images, axis), affine @ turn
    return (images.swapaxes(0, 1), affine[:, [1, 0, 2, 3]]) if swap else (images, affine)


def content(result, format):
    return b"".join(result.encode(format).chunks)
