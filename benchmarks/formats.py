"""Reading and writing each format, beside the plain use of its library."""

import gzip
import io
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
from pydicom.uid import JPEGLosslessSV1
from scipy.io import loadmat, savemat
from scipy.ndimage import affine_transform

import scanside
from benchmarks.harness import Comparison, seconds
from scanside.formats.files.incoming import Upload
from scanside.volume import resample
from tests import measured
from tests.formats import scans
from tests.formats.reading import b1_input, t1rho_input
from tests.formats.scans import TSL_MS

AFFINE = scans.affine_of("sagittal")


def run() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _dicom_in(folder)
        for size, shape in (("one slice", (256, 256, 1)), ("256×256×24", (256, 256, 24))):
            images = _noisy(shape)
            yield from _arrays_in(size, images.astype(np.float32), folder)
            yield from _maps_out(size, images)
        yield from _masks()
        yield from _weights_out()


def _compare(
    what: str, ours: Callable, peer: str, theirs: Callable, repeats: int = 5, **target
) -> Comparison:
    our_time, their_time = seconds(ours, theirs, repeats=repeats)
    return Comparison(what, our_time, peer, their_time, **target)


def _noisy(shape):
    rng = np.random.default_rng(0)
    signal = 1500 * np.exp(-np.array(TSL_MS, np.float32) / 40)
    return np.asfortranarray((signal + rng.integers(0, 60, (*shape, 4), np.int16)).astype(np.int16))


def _pydicom_loop(path):
    if path.is_dir():
        return np.stack([pydicom.dcmread(file).pixel_array for file in path.iterdir()])
    with zipfile.ZipFile(path) as archive:
        return np.stack(
            [pydicom.dcmread(io.BytesIO(archive.read(name))).pixel_array for name in archive.namelist()]
        )


def _pydicom_frames(path):
    dataset = pydicom.dcmread(path)
    groups = dataset.PerFrameFunctionalGroupsSequence
    places = [
        (g.PlanePositionSequence[0].ImagePositionPatient, g.MREchoSequence[0].EffectiveEchoTime)
        for g in groups
    ]
    return dataset.pixel_array, places


def _dicom_in(folder):
    def compare(what, read, path, repeats=3, **target):
        ours, theirs = partial(read, path), partial(_pydicom_loop, path)
        return _compare(f"read {what}", ours, "pydicom loop", theirs, repeats, **target)

    knee = scans.uploads(scans.one_series(_noisy((512, 512, 80)), AFFINE))
    yield compare(
        "DICOM knee, 320 files", t1rho_input, scans.folder_of(knee, folder / "knee"), cost_at_most=1
    )
    small = _noisy((256, 256, 24))
    scans.folder_of([scans.zipped(scans.uploads(scans.one_series(small, AFFINE)))], folder)
    yield compare("zipped DICOM, 96 files", t1rho_input, folder / "files.zip")
    frames = scans.uploads([scans.enhanced(scans.one_series(small, AFFINE))])
    path = scans.folder_of(frames, folder / "enhanced") / frames[0].name
    yield _compare(
        "read enhanced DICOM, 96 frames",
        partial(t1rho_input, path),
        "pydicom",
        partial(_pydicom_frames, path),
    )
    series = scans.one_series(_noisy((512, 512, 24)), AFFINE)
    jpeg = [Upload(str(n), scans.compressed(d, JPEGLosslessSV1).content) for n, d in enumerate(series)]
    yield compare(
        "lossless JPEG DICOM, 96 files", t1rho_input, scans.folder_of(jpeg, folder / "jpeg"), repeats=1
    )
    if measured.DATA.is_dir():
        yield compare("measured knee, 16 files", t1rho_input, measured.DATA / "t1rho/knee/dicom.zip")
        yield compare(
            "measured tfl_rfmap, 512 files", b1_input, measured.DATA / "b1/head-7t/tfl_rfmap_dicom.zip"
        )


def _arrays_in(size, images, folder):
    def from_npz(path):
        with np.load(path) as stored:
            return stored["images"]

    def from_nifti(path):
        return np.asarray(nibabel.load(path, mmap=False).dataobj)

    def from_hdf5(path):
        with h5py.File(path) as stored:
            return stored["images"][()]

    plain = scans.nifti(images, AFFINE)
    for what, file, peer, load in (
        (".npy", scans.npy(images), "numpy.load", np.load),
        (".npz", scans.npz(images=images), "numpy.load", from_npz),
        ("compressed .npz", scans.npz(np.savez_compressed, images=images), "numpy.load", from_npz),
        (".nii", plain, "nibabel", from_nifti),
        (".nii.gz", scans.gzipped(plain), "nibabel", from_nifti),
        (".mat -v7", scans.mat(compress=True, images=images), "loadmat", loadmat),
        (".mat -v7.3", scans.mat73(images=images), "h5py", from_hdf5),
    ):
        path = scans.folder_of([file], folder) / file.name
        yield _compare(
            f"read {what}, {size}", partial(t1rho_input, path, tsl_ms=TSL_MS), peer, partial(load, path), 3
        )


def _maps_out(size, images):
    result = scanside.fit_t1rho(scans.uploads(scans.one_series(images, AFFINE)), labels=images[..., 0] % 4)
    maps = result.maps

    def as_nifti():
        return [gzip.compress(nibabel.Nifti1Image(values, AFFINE).to_bytes(), 1) for values in maps.values()]

    def as_dicom():
        planes = (plane.T for values in maps.values() for plane in np.nan_to_num(values).astype(np.uint16).T)
        return scans.uploads([scans.image(plane, AFFINE, 0) for plane in planes])

    for format, peer, write in (
        ("npz", "numpy.savez", partial(scans.written, np.savez, **maps)),
        ("nifti", "nibabel, gzip level 1", as_nifti),
        ("dicom", "pydicom loop", as_dicom),
        ("mat", "savemat", partial(scans.written, savemat, maps)),
        ("json", "json.dumps", partial(json.dumps, result.summary)),
        ("csv", "json.dumps", partial(json.dumps, result.summary)),
    ):
        yield _compare(f"write {format}, {size}", partial(result.encode, format), peer, write, repeats=3)


def _masks():
    mask = np.asfortranarray(_noisy((256, 256, 24))[..., 0] % 2, np.uint8)
    for what, turn in (("mirrored", np.diag([-1.0, 1, 1])), ("oblique", scans.AXES["oblique"])):
        step = np.eye(4)
        step[:3, :3], step[:3, 3] = turn, (np.eye(3) - turn) @ [127.5, 127.5, 11.5]
        ours = partial(resample, mask, AFFINE, AFFINE @ step, mask.shape)
        yield _compare(
            f"place a {what} mask", ours, "scipy.ndimage", partial(affine_transform, mask, step, order=0)
        )


def _weights_out():
    b1 = scans.coil((64, 64, 32), 8)
    result = scanside.design_shim(b1, np.ones(b1.shape[:3], bool), mode="slice")
    for format in ("json", "text", "pulseq"):
        floor = partial(json.dumps, result.summary)
        yield _compare(f"write 32 shims as {format}", partial(result.encode, format), "json.dumps", floor)
