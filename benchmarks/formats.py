"""Each file format: how a subject is written in it, and the plain use of its library, which is its floor."""

import gzip
import io
import json
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import metaimageio
import nibabel
import nrrd
import numpy as np
import pydicom
from scipy.io import loadmat, savemat

from benchmarks.harness import compare
from benchmarks.subjects import head_affine
from scanside.formats.files.incoming import Upload
from scanside.formats.parts.overlays import read_unplaced
from scanside.formats.parts.request_files import RequestFiles
from scanside.runtime.run import Run
from scanside.volume import Grid
from tests import measured
from tests.formats import other_tools, scans
from tests.formats.reading import t1rho_input

AFFINE = scans.affine_of("sagittal")


@dataclass(frozen=True)
class Files:
    write: Callable
    """From a subject to its uploads."""
    storescu: str | None = None
    """For DICOM files, the switch that has dcmtk send them as they are."""


def read_plainly(path):
    """By the format's usual library, with no checks and no sorting."""
    match path.suffix:
        case ".npy":
            return np.load(path)
        case ".npz":
            with np.load(path) as stored:
                return dict(stored)
        case ".nii" | ".gz":
            return np.asarray(nibabel.load(path, mmap=False).dataobj)
        case ".mat" if h5py.is_hdf5(path):
            with h5py.File(path) as stored:
                return [array[()] for array in stored.values()]
        case ".mat":
            return loadmat(path)
        case ".zip":
            with zipfile.ZipFile(path) as archive:
                return [_read_dicom(io.BytesIO(archive.read(name))) for name in archive.namelist()]
        case ".nrrd":
            return nrrd.read(str(path))
        case ".mha":
            return metaimageio.read(path)
        case ".PAR":
            return nibabel.parrec.load(path, scaling="fp").get_fdata(dtype=np.float32)
        case ".REC":  # It is read with its header.
            return None
        case ".json" | ".txt":
            return path.read_text()
    return _read_dicom(path)


def _read_dicom(file):
    dataset = pydicom.dcmread(file)
    frames = dataset.get("PerFrameFunctionalGroupsSequence", ())
    return dataset.pixel_array, [frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames]


def write_plainly(format, arrays, summary):
    """A report's floor is the JSON, as is that of the formats of text."""
    match format:
        case "npz":
            return scans.written(np.savez, **arrays)
        case "mat":
            return scans.written(savemat, arrays)
        case "nifti":
            return [gzip.compress(scans.nifti(values, AFFINE).content, 1) for values in arrays.values()]
        case "dicom":
            stacks = (np.nan_to_num(np.atleast_3d(values)).astype(np.uint16) for values in arrays.values())
            return scans.uploads(scans.image(plane.T, AFFINE, 0) for stack in stacks for plane in stack.T)
    return json.dumps(summary)


def _main(subject):
    return {"b1" if subject.tsl_ms is None else "images": subject.values}


def _series(subject):
    count = subject.values.shape[2] * subject.values.shape[3]
    return scans.one_series(subject.values, AFFINE, subject.tsl_ms, ImagesInAcquisition=count)


def _series_per_time(subject):
    slices = subject.values.shape[2]
    return scans.uploads(
        scans.series_per_time(subject.values, AFFINE, subject.tsl_ms, ImagesInAcquisition=slices)
    )


def _nifti_per_time(subject):
    for index, time_ms in enumerate(subject.tsl_ms):
        yield scans.nifti(subject.values[..., index], AFFINE, f"{'abcdef'[index]}.nii")
        yield scans.sidecar(f"{'abcdef'[index]}.json", Locked=time_ms / 1e3)


def _magnitude_and_phase(subject):
    ramp = np.linspace(-3.14, 3.14, len(subject.values), dtype=np.float32)[:, None, None, None]
    yield scans.nifti(subject.values, AFFINE, "knee_part-mag.nii")
    yield scans.nifti(np.broadcast_to(ramp, subject.values.shape), AFFINE, "knee_part-phase.nii")


def _tfl_rfmap(subject):
    b1 = subject.values * subject.regions[..., None]
    tenths = (np.abs(b1) * (1700 / np.abs(b1).max())).astype(np.uint16)
    phase = ((2048.5 + np.angle(b1) * (1800 / np.pi)) * (tenths > 0)).astype(np.uint16)
    halves = ((tenths, "flip angle map, TraRefAmpl: 300.0 V"), (phase, "relative phase map"))
    planes = [(half[:, :, z, c], z, said) for half, said in halves for z, c in np.ndindex(b1.shape[2:])]
    tags = {"SequenceName": "*tfl2d1_16", "SeriesDescription": "tfl_rfmap", "ImageType": None}
    return scans.uploads(
        scans.image(plane, scans.affine_of(), z, 2, InstanceNumber=number, ImageComments=said, **tags)
        for number, (plane, z, said) in enumerate(planes, 1)
    )


def _oblique_mask(subject):
    middle, step = (np.array(subject.regions.shape) - 1) / 2, np.eye(4)
    step[:3, :3] = scans.AXES["oblique"]
    step[:3, 3] = middle - step[:3, :3] @ middle
    return [scans.nifti(np.ones(subject.regions.shape, np.uint8), AFFINE @ step, "mask.nii")]


def _head_nifti(subject):
    b1 = subject.values.reshape(*np.atleast_3d(subject.regions).shape, -1)
    return [scans.nifti(b1, head_affine(b1.shape[:3]), "b1.nii")]


def _head_npz(subject):
    b1, mask = np.moveaxis(subject.values, -1, 0), subject.regions
    return [scans.npz(scan=b1, roi=mask, affine=head_affine(mask.shape))]


def _coarse_b0(_):
    b0_hz = 200 * np.sin(np.indices((40, 40, 20)).sum(axis=0, dtype=np.float32) / 20)
    return [scans.nifti(b0_hz, head_affine(b0_hz.shape), "b0.nii")]


def compressed_dicom(syntax, storescu):
    def write(subject):
        return [
            Upload(str(n), scans.compressed(image, syntax).content)
            for n, image in enumerate(_series(subject))
        ]

    return Files(write, storescu)


def as_acquired(*names):
    return Files(lambda _: [Upload(Path(name).name, (measured.DATA / name).read_bytes()) for name in names])


def unzipped(name):
    def write(_):
        with zipfile.ZipFile(measured.DATA / name) as archive:
            return [Upload(str(n), archive.read(entry)) for n, entry in enumerate(archive.namelist())]

    return Files(write, "-xe")


NPY = Files(lambda subject: [scans.npy(subject.values)])
NPZ = Files(lambda subject: [scans.npz(scan=subject.values, roi=subject.regions > 0)])
COMPRESSED_NPZ = Files(lambda subject: [scans.npz(np.savez_compressed, **_main(subject))])
NII = Files(lambda subject: [scans.nifti(subject.values, AFFINE)])
NII_GZ = Files(lambda subject: [scans.gzipped(*NII.write(subject))])
NII_WITH_SIDECAR = Files(
    lambda subject: [
        *NII.write(subject),
        scans.sidecar("images.json", Locked=[1e3 * time_ms for time_ms in subject.tsl_ms]),
    ]
)
NII_PER_TIME = Files(_nifti_per_time)
NII_MAGNITUDE_AND_PHASE = Files(_magnitude_and_phase)
OBLIQUE_MASK = Files(_oblique_mask)
TIMES_FILE = Files(lambda subject: [Upload("times.txt", "\n".join(map(str, subject.tsl_ms)).encode())])
MAT_V6 = Files(lambda subject: [scans.mat(**_main(subject))])
MAT_V7 = Files(lambda subject: [scans.mat(compress=True, **_main(subject))])
MAT_V73 = Files(lambda subject: [scans.mat73(**_main(subject))])
DICOM = Files(lambda subject: scans.uploads(_series(subject)), "-xe")
DICOM_PER_TIME = Files(_series_per_time, "-xe")
ENHANCED_DICOM = Files(lambda subject: scans.uploads([scans.enhanced(_series(subject))]), "-xe")
ZIPPED_DICOM = Files(lambda subject: [scans.zipped(DICOM.write(subject))])
TFL_RFMAP = Files(_tfl_rfmap, "-xe")
PARREC = Files(lambda subject: other_tools.parrec(subject.values, subject.tsl_ms))
METAIMAGE_MASK = Files(lambda subject: other_tools.by_itk(subject.regions, AFFINE, "mask.mha"))
SLICER_LABELS = Files(
    lambda subject: other_tools.by_itk(
        subject.regions,
        AFFINE,
        "a.seg.nrrd",
        **other_tools.slicer_segments(*((f"s{n}", 0, n) for n in range(1, 6))),
    )
)
DICOM_SEG = Files(lambda subject: other_tools.by_highdicom(subject.regions, AFFINE))
HEAD_NII = Files(_head_nifti)
HEAD_NPZ_CHANNELS_FIRST = Files(_head_npz)
COARSE_B0 = Files(_coarse_b0)


def run():
    """The readers alone, on a clinical knee. The matrix has the formats within whole jobs."""
    slab = scans.decays((512, 512, 4))[0]
    files = scans.uploads(scans.one_series(np.tile(slab, (1, 1, 20, 1)), AFFINE))
    with tempfile.TemporaryDirectory() as name:
        folder = scans.folder_of(files, Path(name))
        yield compare(
            "Read a DICOM knee, 512×512×80×4",
            partial(t1rho_input, folder),
            "pydicom loop",
            lambda: np.stack([read_plainly(path)[0] for path in folder.iterdir()]),
            repeats=3,
            cost_at_most=1.5,
        )
    yield from _other_readers(slab[:256, :256].repeat(6, 2))


def _other_readers(images):
    """Each against its library's own load of the same file."""
    x, y, _ = np.indices(images.shape[:3])
    labels = ((np.hypot(x - 128, y - 128) // 12 - 3) * (np.hypot(x - 128, y - 128) // 48 == 1)).astype(
        np.uint8
    )
    layers = np.stack([labels * (labels < 3), labels * (labels > 2)], -1)
    names = other_tools.slicer_segments(*((f"s{n}", n // 3, n) for n in range(1, 5)))

    def as_labels(path):
        inputs = RequestFiles({"images": [images], "labels": [path]}, ("images", "labels"), None)
        values = read_unplaced(inputs, "labels", Grid(labels.shape)).load(Run())
        assert values.shape == labels.shape

    for what, files, ours, peer in (
        ("NRRD labels", other_tools.by_itk(labels, AFFINE, "a.nrrd"), as_labels, "pynrrd"),
        ("Slicer's layers", other_tools.by_itk(layers, AFFINE, "a.seg.nrrd", **names), as_labels, "pynrrd"),
        ("MetaImage labels", other_tools.by_itk(labels, AFFINE, "a.mha"), as_labels, "metaimageio"),
        ("a DICOM SEG", other_tools.by_highdicom(labels, AFFINE), as_labels, "pydicom"),
        ("a PAR/REC knee", other_tools.parrec(images, scans.TSL_MS), t1rho_input, "nibabel"),
    ):
        with tempfile.TemporaryDirectory() as name:
            path = scans.folder_of(files, Path(name)) / files[0].name
            yield compare(
                f"Read {what}, 256×256×24",
                partial(ours, path),
                peer,
                partial(read_plainly, path),
                cost_at_most=1.5,
            )
