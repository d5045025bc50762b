"""Synthetic scans with known truth, written as scanners write them. Built with pydicom alone."""

import gzip
import io
import json
import zipfile

import h5py
import imagecodecs
import nibabel
import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import (
    EnhancedMRImageStorage,
    ExplicitVRLittleEndian,
    JPEG2000Lossless,
    JPEGLosslessSV1,
    JPEGLSLossless,
    MRImageStorage,
    RLELossless,
    generate_uid,
)
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from scanside.formats.files.incoming import Upload

TSL_MS = (1, 10, 30, 60)
STUDY, FRAME_OF_REFERENCE = "1.2.3.4", "1.2.3.5"
PATIENT = "Zzyzx^Quentin"
AXES = {
    "axial": np.eye(3),
    "sagittal": np.array([[0, 1, 0], [0, 0, -1], [-1, 0, 0]]).T,
    "coronal": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]).T,
    "oblique": Rotation.from_euler("xyz", [20, -35, 15], degrees=True).as_matrix(),
}
LPS_TO_RAS = np.diag([-1, -1, 1, 1])


def affine_of(orientation="axial", reverse=False):
    """In RAS, with voxels of unequal sides."""
    affine = np.eye(4)
    affine[:3, :3] = AXES[orientation] * [1.5, 2.0, -4.0 if reverse else 4.0]
    affine[:3, 3] = [-31.0, 17.5, 42.25]
    return LPS_TO_RAS @ affine


def decays(shape=(12, 10, 5), tsl_ms=TSL_MS):
    """`(images, t1rho_ms)`, different in every voxel and within 12 bits."""
    t1rho_ms = np.random.default_rng(0).uniform(30, 90, shape)
    return np.rint(4000 * np.exp(-np.array(tsl_ms) / t1rho_ms[..., None])).astype(np.uint16), t1rho_ms


def image(plane, affine, z, series=7, **tags):
    """One classic MR image; `plane` is `(x, y)`."""
    lps = LPS_TO_RAS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    fields = {
        "SOPClassUID": MRImageStorage,
        "SOPInstanceUID": generate_uid(),
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "Modality": "MR",
        "Manufacturer": "SIEMENS",
        "PatientName": PATIENT,
        "PatientID": "Zzyzx-1",
        "PatientPosition": "HFS",
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "StudyID": "1",
        "StudyInstanceUID": STUDY,
        "FrameOfReferenceUID": FRAME_OF_REFERENCE,
        "SeriesInstanceUID": f"{STUDY}.{series}",
        "SeriesNumber": series,
        "SeriesDescription": "T1rho",
        "ImagePositionPatient": np.round(lps @ [0, 0, z, 1], 6)[:3].tolist(),
        "ImageOrientationPatient": np.round(lps[:3, :2] / spacing[:2], 8).T.ravel().tolist(),
        "PixelSpacing": np.round(spacing[1::-1], 6).tolist(),
        "SliceThickness": round(spacing[2], 6),
        "SpacingBetweenSlices": round(spacing[2], 6),
        "EchoTime": 3,
        "RepetitionTime": 1000,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "Rows": plane.shape[1],
        "Columns": plane.shape[0],
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int(plane.dtype.kind == "i"),
    }
    dataset.update({key: value for key, value in (fields | tags).items() if value is not None})
    dataset.add_new("PixelData", "OW", plane.T.astype(f"<{plane.dtype.kind}2").tobytes())
    return dataset


def one_series(images, affine, tsl_ms=TSL_MS, **tags):
    """As GE writes it: the spin-lock time is in EchoTime."""
    slices = images.shape[2]
    return [
        image(
            images[:, :, z, n],
            affine,
            z,
            EchoTime=time,
            EchoNumbers=n + 1,
            InstanceNumber=n * slices + z + 1,
            **tags,
        )
        for n, time in enumerate(tsl_ms)
        for z in range(slices)
    ]


def series_per_time(images, affine, tsl_ms=TSL_MS, **tags):
    """Numbered from 11, with the time only in the description."""
    return [
        image(
            images[:, :, z, n],
            affine,
            z,
            11 + n,
            InstanceNumber=z + 1,
            SeriesDescription=f"T1rho_TSL{time}",
            **tags,
        )
        for n, time in enumerate(tsl_ms)
        for z in range(images.shape[2])
    ]


def enhanced(classic):
    """The images of one classic series as a single multi-frame file."""

    def item(source, *keywords, **tags):
        dataset = Dataset()
        dataset.update({keyword: source.get(keyword) for keyword in keywords if keyword in source} | tags)
        return [dataset]

    first = classic[0]
    moved = (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "EchoTime",
        "EchoNumbers",
        "PixelData",
    )
    whole = item(first, *(e.keyword for e in first if e.keyword not in moved and "Rescale" not in e.keyword))[
        0
    ]
    whole.file_meta = first.file_meta
    whole.SOPClassUID, whole.NumberOfFrames = EnhancedMRImageStorage, len(classic)
    whole.SharedFunctionalGroupsSequence = item(
        first,
        PlaneOrientationSequence=item(first, "ImageOrientationPatient"),
        PixelMeasuresSequence=item(first, "PixelSpacing", "SliceThickness"),
    )
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            frame,
            PlanePositionSequence=item(frame, "ImagePositionPatient"),
            MREchoSequence=item(frame, EffectiveEchoTime=float(frame.EchoTime)),
            PixelValueTransformationSequence=item(frame, "RescaleSlope", "RescaleIntercept"),
            MRImageFrameTypeSequence=item(frame, FrameType=frame.ImageType),
        )[0]
        for frame in classic
    ]
    whole.add_new("PixelData", "OW", b"".join(frame.PixelData for frame in classic))
    return whole


def field_map(affine, slices=5, channels=4):
    """A Siemens tfl_rfmap at 300 V, and its field in nT/V."""
    rng = np.random.default_rng(1)
    shape = (12, 10, slices, channels)
    tenths, phase = rng.integers(100, 1700, shape, np.uint16), rng.integers(249, 3848, shape, np.uint16)
    for z in range(slices):
        tenths[z % 12, 0, z] = phase[z % 12, 0, z] = 0
    per_degree = np.pi / 90 / (2.675e8 * 1e-3 * 300 * 10**-0.095) * 1e9
    field = tenths / 10 * per_degree * np.exp(1j * (phase - 2048.0) * np.pi / 1800)
    halves = ((tenths, "flip angle map, TraRefAmpl: 300.0 V"), (phase, "relative phase map"))
    planes = [(v[:, :, z, c], z, said) for v, said in halves for z in range(slices) for c in range(channels)]
    tags = {"SequenceName": "*tfl2d1_16", "SeriesDescription": "tfl_rfmap", "ImageType": None}
    return [
        image(plane, affine, z, 2, InstanceNumber=number, ImageComments=said, **tags)
        for number, (plane, z, said) in enumerate(planes, 1)
    ], field


def written(write, *arguments, **keywords):
    stream = io.BytesIO()
    write(stream, *arguments, **keywords)
    return stream.getvalue()


def uploads(datasets, seed=0):
    """Shuffled, and named after the patient."""
    files = [written(dataset.save_as, enforce_file_format=True) for dataset in datasets]
    order = np.random.default_rng(seed).permutation(len(files))
    return [Upload(f"Zzyzx{number}", files[index]) for number, index in enumerate(order)]


def nifti(array, affine, name="images.nii"):
    return Upload(name, nibabel.Nifti1Image(array, affine).to_bytes())


def zipped(files, name="files.zip"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.writestr(file.name, file.content)
    return Upload(name, stream.getvalue())


def folder_of(files, folder):
    for file in files:
        (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
        (folder / file.name).write_bytes(file.content)
    return folder


def npy(array, name="array.npy"):
    return Upload(name, written(np.save, array))


def npz(save=np.savez, **arrays):
    return Upload("arrays.npz", written(save, **arrays))


def mat(compress=False, **variables):
    return Upload("arrays.mat", written(savemat, variables, do_compression=compress))


def mat73(storage=None, **variables):
    """As MATLAB lays out HDF5: a text header, axes in reverse, and complex numbers as pairs."""

    def add(group, fields):
        for name, value in fields.items():
            if isinstance(value, dict):
                add(group.create_group(name), value)
            elif isinstance(value, h5py.ExternalLink):
                group[name] = value
            else:
                array = np.ascontiguousarray(np.atleast_2d(value).T)
                pairs = [("real", array.real.dtype), ("imag", array.real.dtype)]
                data = array.view(pairs) if array.dtype.kind == "c" else array
                group.create_dataset(name, data=data, **({"compression": 1} if storage is None else storage))

    stream = io.BytesIO()
    with h5py.File(stream, "w", userblock_size=512) as file:
        add(file, variables)
    return Upload("arrays.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + stream.getvalue()[128:])


def sidecar(name, **fields):
    return Upload(name, json.dumps(fields).encode())


def gzipped(file):
    return Upload(f"{file.name}.gz", gzip.compress(file.content, 1))


def coil(shape=(12, 10, 3), channels=4):
    """Smooth complex maps, whose channels add up without cancelling."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    angles = 2 * np.pi * np.arange(channels) / channels
    towards = x[..., None] * np.cos(angles) + y[..., None] * np.sin(angles) * 0.7
    return ((2 + towards + 0.3 * z[..., None]) * np.exp(1j * (angles + 0.9 * towards))).astype(np.complex64)


def sar_matrices(count, channels=4):
    factors = np.random.default_rng(2).normal(size=(count, channels, channels, 2)) @ [1, 1j]
    return factors @ factors.conj().swapaxes(1, 2)


ENCODERS = {
    JPEGLosslessSV1: lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16),
    JPEGLSLossless: imagecodecs.jpegls_encode,
    JPEG2000Lossless: lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k", reversible=True),
}


def compressed(dataset, syntax):
    """RLE by pydicom, and the JPEG family by imagecodecs."""
    if syntax == RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    else:
        planes = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        dataset.add_new("PixelData", "OB", encapsulate([bytes(ENCODERS[syntax](plane)) for plane in planes]))
        dataset.file_meta.TransferSyntaxUID = syntax
    return uploads([dataset])[0]
