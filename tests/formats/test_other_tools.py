"""NRRD, MetaImage, DICOM SEG and PAR/REC, and the advice for what is not read."""

import gzip
import io
import subprocess
from pathlib import Path

import nibabel
import numpy as np
import pytest
from pydicom import uid
from scipy.io import loadmat, savemat

import scanside
from scanside.formats.files.incoming import Upload
from tests.formats import scans
from tests.formats.other_tools import by_highdicom, by_itk, parrec, slicer_segments
from tests.formats.reading import b1_input, fit, positions, refused, t1rho_input
from tests.formats.scans import TSL_MS, affine_of, nifti, one_series, uploads
from tests.servers import running

MARKER = np.zeros((12, 10, 5), np.uint8)
MARKER[2:9, 1, 0], MARKER[2, 2:5, 1], MARKER[10, 7, 4] = 1, 2, 3
NAMES = {n: f"Knorpel {n}" for n in (1, 2, 3)}
WRITERS = {
    "nrrd": lambda *image: by_itk(*image, "a.nrrd"),
    "nrrd, raw": lambda *image: by_itk(*image, "a.nrrd", False),
    "nhdr": lambda *image: by_itk(*image, "a.nhdr"),
    "mha": lambda *image: by_itk(*image, "a.mha"),
    "mha, raw": lambda *image: by_itk(*image, "a.mha", False),
    "mhd": lambda *image: by_itk(*image, "a.mhd"),
    "seg.nrrd": lambda *image: by_itk(
        *image, "a.seg.nrrd", **slicer_segments(*((NAMES[n], 0, n) for n in NAMES))
    ),
    "SEG": by_highdicom,
    "SEG, fractional": lambda *image: by_highdicom(*image, "FRACTIONAL", transfer_syntax_uid=uid.RLELossless),
    "SEG, label map": lambda *image: by_highdicom(*image, "LABELMAP", omit_empty_frames=False),
}


def labels_on(scan, labels, **options):
    return t1rho_input(scan, labels=labels, **options)


@pytest.mark.parametrize("orientation", scans.AXES)
@pytest.mark.parametrize("name", WRITERS)
def test_a_marker_lands_where_it_was_drawn(name, orientation, images):
    affine = affine_of(orientation)
    # Drawn on the same voxels with x and y swapped and the slices reversed.
    reordered = affine @ [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 4], [0, 0, 0, 1]]
    for drawn in ((MARKER, affine), (MARKER.swapaxes(0, 1)[:, :, ::-1], reordered)):
        found = labels_on(uploads(one_series(images, affine)), WRITERS[name](*drawn))
        np.testing.assert_array_equal(found.labels, MARKER)
        assert (found.label_names, found.warnings) == (NAMES if "seg" in name.lower() else {}, [])


@pytest.mark.parametrize("name", ["t.nrrd", "t.mha"])
def test_images_in_itks_formats(name, images, affine):
    per_time = [by_itk(images[..., n], affine, f"{n}{name}")[0] for n in range(4)]
    for sent in (per_time, by_itk(images, affine, name)):
        found = t1rho_input(sent, tsl_ms=TSL_MS)
        np.testing.assert_array_equal(found.values, images)
        np.testing.assert_allclose(found.affine, affine, atol=1e-4)


def test_slicers_layers_become_labels_unless_they_overlap(images, affine):
    scan = uploads(one_series(images, affine))
    layers = np.stack([MARKER == 1, MARKER // 2 + (MARKER == 3)], -1).astype(np.uint8)
    header = slicer_segments(("Femur", 0, 1), ("Tibia", 1, 1), ("Läsion", 1, 2))
    found = labels_on(scan, by_itk(layers[:11], affine, "a.seg.nrrd", **header))
    np.testing.assert_array_equal(found.labels, MARKER)
    assert found.label_names == {1: "Femur", 2: "Tibia", 3: "Läsion"}
    layers[10, 7, 4, 0] = 1
    for overlapping in (
        by_itk(layers, affine, "a.seg.nrrd", **header),
        by_highdicom(np.stack([layers[..., 0], MARKER == 2, MARKER == 3], -1), affine),
    ):
        refused("overlap, as 1 and 3 do.*labels=segment1", labels_on, scan, overlapping)
        np.testing.assert_array_equal(
            labels_on(scan, overlapping, variables="labels=segment1").labels, layers[..., 0]
        )
        np.testing.assert_array_equal(t1rho_input(scan, mask=overlapping).mask != 0, MARKER > 0)


@pytest.mark.parametrize("name", ["seg.nrrd", "mhd", "SEG"])
def test_labels_beside_the_images_are_used_only_under_their_name(name, images, affine):
    labels = WRITERS[name](MARKER, affine)
    suffixes = [file.name.partition(".")[2] or "dcm" for file in labels]
    named = [Upload(f"labels.{suffix}", file.content) for suffix, file in zip(suffixes, labels, strict=True)]
    for scan in (uploads(one_series(images, affine), 1), [nifti(images, affine)]):
        scan = [Upload(f"scan/{file.name}", file.content) for file in scan]
        assert t1rho_input(scans.zipped(scan + labels), tsl_ms=TSL_MS).labels is None
        np.testing.assert_array_equal(t1rho_input(scans.zipped(scan + named), tsl_ms=TSL_MS).labels, MARKER)
    if name != "mhd":
        refused("segmentation. Send it as labels", t1rho_input, labels, tsl_ms=TSL_MS)


def test_another_patients_segmentation_is_refused(images, affine):
    scan = uploads(one_series(images, affine, PatientID="another", FrameOfReferenceUID="1.9"))
    refused("another patient ID and frame of reference", labels_on, scan, by_highdicom(MARKER, affine))


@pytest.mark.parametrize("name", ["a.nhdr", "a.mhd"])
def test_no_path_in_a_header_is_followed(name, images, affine, tmp_path, monkeypatch):
    header, _ = by_itk(MARKER, affine, name, False)
    monkeypatch.chdir(scans.folder_of(by_itk(MARKER, affine, name, False), tmp_path))
    refused("header w", labels_on, nifti(images, affine), header, tsl_ms=TSL_MS)
    np.testing.assert_array_equal(labels_on(nifti(images, affine), name, tsl_ms=TSL_MS).labels, MARKER)


@pytest.mark.parametrize("name", ["nrrd", "mha"])
def test_a_stream_is_unpacked_no_further_than_its_header_says(name, affine):
    content = WRITERS[name](np.zeros((200, 200, 50), np.uint8), affine)[0].content
    refused("damaged", t1rho_input, content.replace(b"200 200 50", b"  5   5  4"), tsl_ms=TSL_MS)


def test_labels_are_not_placed_by_one_of_two_forms_that_disagree(images, affine):
    def with_forms(values, sform, qform):
        image = nibabel.Nifti1Image(values, sform)
        image.set_qform(qform, 1)
        return image.to_bytes()

    moved = affine + 5 * np.eye(4, k=3)
    registered, labels = with_forms(images, moved, affine), with_forms(MARKER, affine, affine)
    refused("the images' qform and sform disagree", labels_on, registered, labels, tsl_ms=TSL_MS)
    refused(
        "its qform and sform",
        labels_on,
        nifti(images, affine),
        with_forms(MARKER, moved, affine),
        tsl_ms=TSL_MS,
    )
    for sent in (
        (with_forms(images, affine, affine), labels),
        (registered, MARKER),
        (registered, with_forms(MARKER, moved, affine)),
    ):
        np.testing.assert_array_equal(labels_on(*sent, tsl_ms=TSL_MS).labels, MARKER)


@pytest.mark.parametrize("orientation", [1, 2, 3])
def test_parrec_is_scaled_and_placed_as_nibabel_does_it(orientation, images, tmp_path):
    files = parrec(images, TSL_MS, orientation=orientation, angles=(10, -20, 5), gains=(1, 2, 4, 8))
    found = t1rho_input(scans.folder_of(files, tmp_path) / "scan.PAR")
    theirs = nibabel.parrec.load(tmp_path / "scan.PAR", scaling="fp")
    assert (found.tsl_ms, found.warnings) == (TSL_MS, [])
    ours, expected = (
        np.asarray(values, float) @ [1, 1e4, 1e8, 1e12] for values in (found.values, theirs.dataobj)
    )
    np.testing.assert_array_equal(np.sort(ours, None), np.sort(images @ [1, 1e4, 1e8, 1e12], None))
    unique = np.arange(600).reshape(12, 10, 5, 1).repeat(4, -1)
    found = t1rho_input(parrec(unique, TSL_MS, orientation=orientation, angles=(10, -20, 5)))
    np.testing.assert_allclose(
        positions(found.values[..., 0], found.affine), positions(unique[..., 0], theirs.affine), atol=1e-4
    )
    np.testing.assert_array_equal(np.sort(ours, None), np.sort(expected, None))


@pytest.mark.external
def test_a_scanners_parrec_lies_where_dcm2niix_puts_it(tmp_path):
    par = Path(nibabel.__file__).parent / "tests/data/phantom_EPI_asc_CLEAR_2_1.PAR"
    subprocess.run(["dcm2niix", "-o", tmp_path, "-f", "a", par], check=True, capture_output=True)
    theirs = nibabel.load(tmp_path / "a.nii")
    first = nifti(theirs.get_fdata()[..., 0], theirs.affine)
    found = t1rho_input(par, tsl_ms=(1, 2, 3), mask=first)
    np.testing.assert_allclose(found.values[..., 0], found.mask, rtol=1e-4)
    corners = [
        nibabel.affines.apply_affine(a, list(np.ndindex(64, 64, 9))).mean(0)
        for a in (found.affine, theirs.affine)
    ]
    np.testing.assert_allclose(*corners, atol=0.02)


def test_parrec_follows_the_rules_of_dicom(images):
    with_map = np.concatenate([images, images[..., :1] // 99], -1)
    par, rec = parrec(with_map, (*TSL_MS, 0), types=(0, 0, 0, 0, 7))
    np.testing.assert_array_equal(t1rho_input([par, rec]).values, t1rho_input(parrec(images, TSL_MS)).values)
    refused("without its pixels. Send the .REC", t1rho_input, par)
    refused("damaged or cut short", t1rho_input, [par, Upload(rec.name, rec.content[:-240])])
    refused("needs DICOM", fit, [par, rec], format="dicom")


def test_pairs_of_files_reach_a_service_from_their_header_alone(images, tmp_path):
    scans.folder_of(parrec(images, TSL_MS), tmp_path)
    affine = t1rho_input(tmp_path).affine
    scans.folder_of(by_itk(MARKER, affine, "drawn.mhd"), tmp_path)
    with running() as server:
        result = scanside.Client(server.url).fit_t1rho(tmp_path / "scan.PAR", labels=tmp_path / "drawn.mhd")
    assert [(region.label, region.voxels) for region in result.regions] == [(1, 7), (2, 3), (3, 1)]


def test_the_advice_for_matlab_v4_works():
    b1 = scans.coil()[:, :, 0]
    files = [Upload(f"ch{n}.mat", scans.written(savemat, {"tx": b1[..., n]}, format="4")) for n in range(4)]
    refused("is a MATLAB v4 file. Load it, and save it again with -v7", b1_input, files)
    again = [scans.mat(True, b1=loadmat(io.BytesIO(file.content))["tx"]) for file in files]
    np.testing.assert_array_equal(b1_input(again).values, b1)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_the_advice_for_utf_16_works(encoding, images):
    content = "1\r\n10\r\n30\r\n60\r\n".encode(encoding)
    refused("is UTF-16 text. Save it as UTF-8", t1rho_input, images, tsl_ms=Upload("t.txt", content))
    assert t1rho_input(images, tsl_ms=Upload("t.txt", content.decode(encoding).encode())).tsl_ms == TSL_MS


def test_the_advice_for_contours_works(images, affine):
    scan = uploads(one_series(images, affine))
    contours = uploads([scans.image(MARKER[..., 0], affine, 0, SOPClassUID=uid.RTStructureSetStorage)])
    refused(r"labels: the file is an RTSTRUCT.*3D Slicer.*\.seg\.nrrd", labels_on, scan, contours)
    np.testing.assert_array_equal(labels_on(scan, WRITERS["seg.nrrd"](MARKER, affine)).labels, MARKER)


def test_the_advice_for_other_packings_works(images, affine):
    packed = gzip.compress(scans.npy(images).content)
    refused("gzipped, but not NIfTI. Unpack it", t1rho_input, packed, tsl_ms=TSL_MS)
    np.testing.assert_array_equal(t1rho_input(gzip.decompress(packed), tsl_ms=TSL_MS).values, images)


def mosaics(images, vendor):
    """Four slices, tiled two by two."""
    tiles = np.block([[images[:, :, 0].T, images[:, :, 1].T], [images[:, :, 2].T, images[:, :, 3].T]])
    datasets = one_series(tiles.T[:, :, None], affine_of(), Manufacturer=vendor)
    for one in datasets:
        if vendor == "UIH":
            one.private_block(0x65, "Image Private Header", create=True).add_new(0x50, "DS", 4)
        else:
            one.ImageType = [*one.ImageType, "MOSAIC"]
            one.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 4)
    return uploads(datasets)


@pytest.mark.parametrize("vendor", ["SIEMENS", "UIH"])
def test_a_mosaic_is_named(vendor, images):
    refused("is a mosaic.*dcm2niix", t1rho_input, mosaics(images, vendor))


@pytest.mark.external
@pytest.mark.parametrize("vendor", ["SIEMENS", "UIH"])
def test_the_advice_for_a_mosaic_works(vendor, tmp_path):
    images = scans.decays((10, 10, 4))[0]
    scans.folder_of(mosaics(images, vendor), tmp_path / "dicom")
    subprocess.run(["dcm2niix", "-o", tmp_path, tmp_path / "dicom"], check=True, capture_output=True)
    found = t1rho_input(sorted(tmp_path.glob("*.nii")))
    assert (found.values.shape, found.tsl_ms) == (images.shape, TSL_MS)
    np.testing.assert_array_equal(np.sort(found.values.reshape(-1, 4), 0), np.sort(images.reshape(-1, 4), 0))


@pytest.mark.external
def test_the_advice_for_dicom_without_its_header_works(images, affine, tmp_path):
    for number, one in enumerate(one_series(images, affine, SpecificCharacterSet="ISO_IR 100")):
        del one.file_meta
        one.save_as(tmp_path / str(number), implicit_vr=True, little_endian=True)
    refused(r"without its file header.*dcmconv \+F", t1rho_input, tmp_path)
    for path in list(tmp_path.iterdir()):
        subprocess.run(["dcmconv", "+F", path, path], check=True)
    np.testing.assert_array_equal(t1rho_input(tmp_path).values, images)
