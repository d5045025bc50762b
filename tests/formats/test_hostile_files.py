"""Limits, pickles, names, and damaged files."""

import io
import os
import pickle
import struct
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from numpy.lib import format as npy_format
from pydicom import dcmread, uid

from scanside import InputError, LimitError, design_shim
from scanside.formats.files.incoming import Upload
from scanside.jobs.t1rho import T1RHO
from scanside.runtime.run import Run
from tests.formats import scans
from tests.formats.other_tools import by_highdicom, by_itk, parrec, slicer_segments
from tests.formats.reading import b1_input, refused, t1rho_input
from tests.formats.scans import (
    TSL_MS,
    coil,
    gzipped,
    mat,
    mat73,
    nifti,
    npy,
    npz,
    one_series,
    uploads,
    zipped,
)

IMAGES, AFFINE = scans.decays((6, 5, 2))[0], scans.affine_of("oblique")
LABELS = (IMAGES[..., 3] % 3).astype(np.uint8)
EMPTY = np.zeros((500, 500, 8, 4), np.uint16)


def claimed_npy():
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**5, 10**5, 4)}
    return Upload("a.npy", scans.written(npy_format.write_array_header_1_0, header))


def claimed_nifti():
    content = bytearray(nifti(IMAGES, AFFINE).content)
    content[42:48] = struct.pack("<3h", 30000, 30000, 30000)
    return Upload("a.nii", bytes(content))


def claimed_dicom():
    return uploads(one_series(IMAGES, AFFINE, Rows=60000, Columns=60000))


TOO_LARGE = {
    "npy header": claimed_npy,
    "nii header": claimed_nifti,
    "DICOM header": claimed_dicom,
    "nrrd": lambda: by_itk(EMPTY, AFFINE, "a.nrrd"),
    "mha": lambda: by_itk(EMPTY, AFFINE, "a.mha"),
    "PAR header": lambda: [
        Upload(f.name, f.content.replace(b" 100 6 5 ", b" 100 60000 50000 ")) for f in parrec(IMAGES, TSL_MS)
    ],
    "npz": lambda: npz(np.savez_compressed, images=EMPTY),
    "nii.gz": lambda: gzipped(nifti(EMPTY, AFFINE)),
    "mat": lambda: mat(compress=True, images=EMPTY),
    "mat struct": lambda: mat(compress=True, scan={"images": EMPTY}),
    "zip": lambda: zipped([Upload(str(number), bytes(10**6)) for number in range(16)]),
    "zips in a zip": lambda: zipped([zipped([Upload("a", bytes(10**6))], f"{n}.zip") for n in range(16)]),
    "many arrays": lambda: [npz(np.savez_compressed, images=EMPTY[:, :, 0, 0])] * 32,
}


@pytest.mark.parametrize("make", TOO_LARGE.values(), ids=TOO_LARGE)
def test_sizes_are_refused_before_memory_is_taken(make, site):
    sent = make()
    t1rho_input([nifti(IMAGES, AFFINE), *uploads(one_series(IMAGES, AFFINE))])  # Imports take memory too.
    for files in (parrec(IMAGES, TSL_MS), by_itk(IMAGES, AFFINE, "a.nrrd"), by_itk(IMAGES, AFFINE, "a.mha")):
        read_t1rho(files)
    site(max_decoded_bytes=4 * 10**6)
    tracemalloc.start()
    try:
        refused("SCANSIDE_MAX_DECODED_BYTES", t1rho_input, sent, tsl_ms=TSL_MS, error=LimitError)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", ["npz", "nifti", "dicom", "mat"])
def test_the_stated_memory_covers_reading_fitting_and_writing(format):
    sent = {"images": [zipped(uploads(one_series(scans.decays((256, 256, 12))[0], AFFINE)))]}
    prepared = T1RHO.prepare(sent, T1RHO.options.parse({"format": format, "method": "nls", "motion": "none"}))
    prepared.solve(Run()).encode()
    tracemalloc.start()
    try:
        prepared.solve(Run()).encode()
        assert tracemalloc.get_traced_memory()[1] < prepared.memory_bytes
    finally:
        tracemalloc.stop()


def test_counts_are_limited(site, tmp_path):
    files = uploads(one_series(IMAGES, AFFINE))
    site(max_files=7, max_vops=5)
    frames = uploads([scans.enhanced(one_series(IMAGES, AFFINE))])
    for sent in (files, zipped(files), scans.folder_of(files, tmp_path), frames):
        refused("SCANSIDE_MAX_FILES", t1rho_input, sent, error=LimitError)
    refused("SCANSIDE_MAX_VOPS", design_shim, coil(), vops=scans.sar_matrices(6), error=LimitError)


def test_an_archive_that_understates_its_size_is_not_unpacked():
    content = bytearray(zipped([npy(EMPTY)]).content)
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 1000)
    refused("damaged", t1rho_input, Upload("a.zip", bytes(content)), tsl_ms=TSL_MS)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    trap = np.full((2, 2, 4), Trap(tmp_path / "sprung"))
    for sent in (npy(trap), npz(images=trap), npz(a=trap, b=trap), Upload("a.npy", pickle.dumps(trap))):
        refused("pickle", t1rho_input, sent, tsl_ms=TSL_MS)
    assert list(tmp_path.iterdir()) == []


def test_no_name_in_an_upload_becomes_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text('{"SpinLockTime": [0.001, 0.01, 0.03, 0.06]}')
    with h5py.File(tmp_path / "private.h5", "w") as file:
        file["images"] = IMAGES.T
    before = sorted(tmp_path.iterdir())
    for name in ("a.nii", str(tmp_path / "a.nii"), "sub/../b.nii"):
        refused("unknown", t1rho_input, nifti(IMAGES, AFFINE, name))
        assert t1rho_input(zipped([nifti(IMAGES, AFFINE, name)]), tsl_ms=TSL_MS).values.shape == IMAGES.shape
    link = mat73(images=h5py.ExternalLink(str(tmp_path / "private.h5"), "images"))
    refused("no numeric array", t1rho_input, link, tsl_ms=TSL_MS)
    assert sorted(tmp_path.iterdir()) == before


def test_a_changed_value_fails_the_checksum():
    content = bytearray(npz(images=IMAGES).content)
    content[300] ^= 1
    refused("damaged", t1rho_input, bytes(content), tsl_ms=TSL_MS)
    content = bytearray(gzipped(nifti(IMAGES, AFFINE)).content)
    content[-6] ^= 1
    refused("damaged", t1rho_input, bytes(content), tsl_ms=TSL_MS)


def read_t1rho(files):
    return t1rho_input(files, tsl_ms=TSL_MS)


def read_labels(files):
    return t1rho_input(nifti(IMAGES, AFFINE), tsl_ms=TSL_MS, labels=files)


def layered_segments():
    layers = np.stack([LABELS == 1, LABELS == 2], -1).astype(np.uint8)
    return by_itk(layers, AFFINE, "a.seg.nrrd", **slicer_segments(("Zzyzx", 0, 1), ("b", 1, 1)))


def test_a_segmentation_whose_frames_lie_far_apart_is_refused_from_its_header(site):
    far = np.diag([1, 1, 1000, 1])
    dataset = dcmread(io.BytesIO(by_highdicom(LABELS, AFFINE @ far)[0].content))
    dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = 0.04
    site(max_decoded_bytes=10**6)
    refused("SCANSIDE_MAX_DECODED_BYTES", read_labels, uploads([dataset]), error=LimitError)


def compressed_series():
    return [scans.compressed(scans.enhanced(one_series(IMAGES, AFFINE)), uid.RLELossless)]


# How to read it, the valid files of which the first is damaged, and how often. Child processes are slow.
VALID = {
    "npy": (read_t1rho, lambda: [npy(IMAGES)], 150),
    "npz": (
        t1rho_input,
        lambda: [npz(images=IMAGES, tsl_ms=TSL_MS, affine=AFFINE, mask=IMAGES[..., 0])],
        300,
    ),
    "npz, compressed": (read_t1rho, lambda: [npz(np.savez_compressed, images=IMAGES)], 150),
    "nii": (read_t1rho, lambda: [nifti(IMAGES, AFFINE)], 300),
    "nii.gz": (read_t1rho, lambda: [gzipped(nifti(IMAGES, AFFINE))], 100),
    "sidecar": (
        t1rho_input,
        lambda: [scans.sidecar("images.json", SpinLockTime=[0.001, 0.01, 0.03, 0.06]), nifti(IMAGES, AFFINE)],
        150,
    ),
    "mask": (
        lambda files: t1rho_input(nifti(IMAGES, AFFINE), tsl_ms=TSL_MS, mask=files),
        lambda: [nifti(IMAGES[..., 0], AFFINE)],
        300,
    ),
    "times": (
        lambda files: t1rho_input(IMAGES, tsl_ms=files),
        lambda: [Upload("", b"TSL\n1\n10\n30\n60")],
        100,
    ),
    "mat": (b1_input, lambda: [mat(scan={"tx": coil((3, 2, 1))}, mask=np.ones((3, 2)))], 300),
    "mat, compressed": (b1_input, lambda: [mat(compress=True, b1=coil((3, 2, 1)))], 150),
    "mat 7.3": (b1_input, lambda: [mat73(b1=coil((3, 2, 1)))], 6),
    "DICOM": (t1rho_input, lambda: uploads(one_series(IMAGES, AFFINE)), 300),
    "DICOM, enhanced": (t1rho_input, lambda: uploads([scans.enhanced(one_series(IMAGES, AFFINE))]), 150),
    "DICOM, compressed": (t1rho_input, compressed_series, 4),
    "DICOM, zipped": (t1rho_input, lambda: [zipped(uploads(one_series(IMAGES, AFFINE)))], 100),
    "PAR": (t1rho_input, lambda: parrec(IMAGES, TSL_MS), 300),
    "nrrd": (read_labels, lambda: by_itk(LABELS, AFFINE, "a.nrrd", False), 300),
    "seg.nrrd": (read_labels, layered_segments, 400),
    "mha": (read_labels, lambda: by_itk(LABELS, AFFINE, "a.mha"), 300),
    "SEG": (read_labels, lambda: by_highdicom(LABELS, AFFINE), 300),
    "tfl_rfmap": (b1_input, lambda: uploads(scans.field_map(AFFINE, 2, 2)[0]), 150),
}


def mutated(content, rng):
    """Cut short, or with a few bytes changed, set to extreme values, or dropped."""
    content = bytearray(content)
    if rng.random() < 0.15:
        return bytes(content[: rng.integers(len(content))])
    for start in rng.integers(len(content), size=rng.integers(1, 4)):
        extreme = [b"\xff\xff\xff\x7f", b"\xff\xff", bytes(4), b"\0\0\xc0\x7f", b"9e99", b"-"][
            rng.integers(6)
        ]
        patch = [rng.bytes(1), extreme, b""][rng.choice(3, p=[0.55, 0.4, 0.05])]
        content[start : start + max(len(patch), 1)] = patch
    return bytes(content)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning:pydicom")
@pytest.mark.parametrize(("read", "make", "rounds"), VALID.values(), ids=VALID)
def test_a_damaged_file_is_read_or_refused(read, make, rounds):
    first, *others = make()
    read([first, *others])
    rng, messages = np.random.default_rng(0), []
    for _ in range(rounds):
        try:
            read([Upload(first.name, mutated(first.content, rng)), *others])
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert not any("Zzyzx" in message for message in messages)


def test_a_header_of_countless_empty_items_is_given_up(monkeypatch):
    first, *others = uploads(one_series(IMAGES, AFFINE))
    items = b"\xfe\xff\0\xe0\0\0\0\0" * 2000
    sequence = b"\x09\0\0\x10SQ\0\0\xff\xff\xff\xff" + items + b"\xfe\xff\xdd\xe0\0\0\0\0"
    sent = [first.content.replace(b"\x10\0\x10\0PN", sequence + b"\x10\0\x10\0PN", 1), *others]
    t1rho_input(sent)
    monkeypatch.setattr("scanside.formats.dicom.header._BoundedStream._reads_left", 2000)
    refused("damaged", t1rho_input, sent)


def test_pydicom_quotes_nothing_of_a_damaged_header(tmp_path):
    files = uploads(one_series(IMAGES, AFFINE, SpecificCharacterSet="ISO_IR 100"))
    scans.folder_of(
        [Upload(f"knee/{n}", f.content.replace(b"ISO_IR 100", b"Zzyzx^Quen")) for n, f in enumerate(files)],
        tmp_path,
    )
    code = (
        "import logging; logging.basicConfig(); from tests.formats.reading import fit; "
        "fit('knee').save('maps', format='dicom')"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
