"""T1ρ series and field maps as DICOM."""

import copy
import io
import subprocess

import numpy as np
import pytest
from pydicom import dcmread, dcmwrite, uid
from pydicom.data import get_testdata_file
from pydicom.dataset import Dataset

from scanside.errors import IncompleteError
from scanside.formats.files.incoming import Upload
from tests.formats import scans
from tests.formats.reading import b1_input, fit, refused, t1rho_input
from tests.formats.scans import TSL_MS, affine_of, enhanced, field_map, one_series, series_per_time, uploads


def assert_reads(files, images, affine, tolerance=0, **options):
    found = t1rho_input(files, **options)
    np.testing.assert_allclose(found.values, images, atol=tolerance)
    np.testing.assert_allclose(found.affine, affine, atol=1e-4)
    assert found.tsl_ms == TSL_MS
    return found


def test_parts_a_zip_and_a_folder_are_alike(images, affine, tmp_path):
    files = uploads(one_series(images, affine))
    for sent in (
        files,
        scans.zipped(files),
        scans.folder_of(files, tmp_path),
        scans.zipped([scans.zipped(files)]),
    ):
        assert assert_reads(sent, images, affine).warnings == []


def in_syntax(dataset, syntax):
    if syntax.is_compressed:
        return scans.compressed(dataset, syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    if not syntax.is_little_endian:
        dataset.PixelData = np.frombuffer(dataset.PixelData, "<u2").byteswap().tobytes()
    return Upload("", scans.written(dcmwrite, dataset, enforce_file_format=True))


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes(syntax, affine):
    images = scans.decays((40, 36, 2))[0]
    assert_reads([in_syntax(dataset, syntax) for dataset in one_series(images, affine)], images, affine)


@pytest.mark.parametrize("name", ["jp2klossless", "jpeg_ls_lossless", "RLE"])
def test_pixels_that_other_programs_compressed(name):
    plain, packed = (get_testdata_file(f"MR_small{end}.dcm", download=False) for end in ("", f"_{name}"))
    found = t1rho_input(np.ones((64, 64, 2)), tsl_ms=(1, 2), mask=packed)
    np.testing.assert_array_equal(found.mask, dcmread(plain).pixel_array.T)


@pytest.mark.external
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("command", ["dcmcjpeg +e1", "dcmcjpeg +el +sv 6 +fs 1", "dcmcjpls", "dcmcrle"])
def test_pixels_that_dcmtk_compressed(command, signed, affine, tmp_path):
    images = scans.decays((40, 36, 1))[0]
    images = images.astype(np.int16) - 2048 if signed else images
    files = uploads(one_series(images, affine, BitsStored=12, HighBit=11))
    for path in list(scans.folder_of(files, tmp_path).iterdir()):
        subprocess.run([*command.split(), path, path], check=True)
    assert_reads(tmp_path, images, affine)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless])
def test_enhanced_frames_in_any_order_with_their_own_rescale(syntax, images, affine):
    frames = one_series(images, affine)
    for frame in frames:
        frame.RescaleSlope, frame.RescaleIntercept = frame.EchoNumbers, -2
    whole = enhanced([frames[index] for index in np.random.default_rng(0).permutation(len(frames))])
    assert_reads(in_syntax(whole, syntax), images * [1, 2, 3, 4] - 2.0, affine)


def test_unused_high_bits_are_dropped(images, affine):
    assert_reads(uploads(one_series(images | 0x8000, affine, BitsStored=12, HighBit=11)), images, affine)
    signed = (images.astype(np.int16) - 2048) & 0x0FFF
    assert_reads(uploads(one_series(signed, affine, BitsStored=12, HighBit=11)), images - 2048.0, affine)


def test_times_from_a_list_or_from_the_place_that_is_named(images, affine, site):
    datasets = series_per_time(images, affine)
    for dataset in datasets:
        time = TSL_MS[dataset.SeriesNumber - 11]
        dataset.InversionTime = time
        dataset.private_block(0x19, "SITE", create=True).add_new(0xA3, "FD", time * 1e3)
        protocol = f"### ASCCONV BEGIN\nsWipMemBlock.alFree[3]\t = \t{time}\n### ASCCONV END".encode()
        dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x20, "OB", protocol)
    files = uploads(datasets)
    refused("times of the 4 images are unknown", t1rho_input, files)
    refused("image 1 of series 11 .* no single number", t1rho_input, files, tsl_tag="TriggerTime")
    refused("same value", t1rho_input, files, tsl_tag="RepetitionTime")
    assert_reads(files, images, affine, tsl_ms=TSL_MS)
    assert_reads(files, images, affine, tsl_tag="(0019,10a3)", tsl_unit="µs")
    for tag in ("InversionTime", "SeriesDescription", "sWipMemBlock.alFree[3]"):
        assert_reads(files, images, affine, tsl_tag=tag)
    site(tsl_tag="InversionTime")
    assert fit(files).input.tsl_from == "InversionTime"
    assert fit(uploads(one_series(images, affine))).input.tsl_from == "EchoTime"


def test_philips_images_compare_through_their_scale_slope(images, affine):
    gains = np.array([1, 2, 4, 8], np.uint16)
    datasets = series_per_time(
        images * gains, affine, Manufacturer="Philips", RescaleSlope=1.7, RescaleIntercept=0
    )
    refused("scale slope", t1rho_input, uploads(datasets), tsl_ms=TSL_MS)
    for dataset in datasets:
        block = dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True)
        block.add_new(0x0E, "FL", float(gains[dataset.SeriesNumber - 11]))
    assert_reads([in_syntax(d, uid.ImplicitVRLittleEndian) for d in datasets], images, affine, tsl_ms=TSL_MS)


def test_complex_images(images, affine):
    steps = np.random.default_rng(0).integers(0, 4096, images.shape, np.uint16)
    expected = images * np.exp(1j * np.pi * (steps / 2048 - 1))
    siemens = {"ImageType": ["ORIGINAL", "PRIMARY", "P"], "RescaleSlope": 2, "RescaleIntercept": -4096}
    phase = one_series(steps, affine, series=8, **siemens)
    assert_reads(uploads(one_series(images, affine) + phase), expected, affine, tolerance=0.01)
    refused("only phase", t1rho_input, uploads(phase))
    halves = [
        one_series(np.rint(half).astype(np.int16), affine, ImageType=["ORIGINAL", "PRIMARY", letter])
        for half, letter in ((expected.real, "R"), (expected.imag, "I"))
    ]
    assert_reads(uploads(halves[0] + halves[1]), expected, affine, tolerance=0.71)


def strays(images, affine):
    planes = [affine_of(name) for name in ("axial", "sagittal", "coronal")]
    localiser = [
        scans.image(np.ones((8, 8), np.uint16), plane, 0, 1, SeriesDescription="loc") for plane in planes
    ]
    anatomy = [scans.image(images[:6, :, z, 0], affine, z, 3, SeriesDescription="PD") for z in range(5)]
    derived = [scans.image(images[:, :, 0, 0], affine, 0, ImageType=["ORIGINAL", "PRIMARY", "T2 MAP", "T2"])]
    directory = Dataset()
    directory.file_meta = copy.deepcopy(localiser[0].file_meta)
    directory.SOPClassUID, directory.SOPInstanceUID = uid.MediaStorageDirectoryStorage, "1.2"
    litter = [
        Upload("__MACOSX/._a.dcm", b"\0\5\x16\7" + bytes(200)),
        Upload("README", b"Viewer on this disc"),
    ]
    return [*uploads([*localiser, *anatomy, *derived, directory]), *litter]


@pytest.mark.parametrize("layout", [one_series, series_per_time])
def test_stray_files_change_nothing(layout, images, affine):
    files = [Upload(f"{n}/{file.name}", file.content) for n, file in enumerate(strays(images, affine))]
    files += uploads(layout(images, affine))
    for sent in (files, scans.zipped(files)):
        assert assert_reads(sent, images, affine, tsl_ms=TSL_MS).warnings == []


def test_an_earlier_result_beside_the_dicom_gives_no_mask(affine):
    datasets, field = field_map(affine)
    earlier = scans.npz(field=np.abs(field[..., 0]), mask=np.ones(field.shape[:3], bool))
    found = b1_input([*uploads(datasets), earlier])
    assert found.mask is None
    assert "another format was not" in found.warnings[0]


def test_several_candidates_are_listed_and_chosen_by_number(images, affine):
    files = uploads(one_series(images // 2, affine) + one_series(images, affine, series=9))
    refused(r"7 \(20 images of 12×10 in 5 slices\); 9 \(", t1rho_input, files)
    refused("no series 8", t1rho_input, files, series=8)
    assert_reads(files, images, affine, series=9)


def test_two_scans_of_one_series_per_time_are_not_merged(images, affine):
    twice = uploads(series_per_time(np.tile(images, 2), affine, TSL_MS * 2))
    refused("may be two scans", t1rho_input, twice, tsl_tag="SeriesDescription")
    assert_reads(twice, images, affine, tsl_tag="SeriesDescription", series="15 16 17 18")
    in_one_series = uploads(one_series(np.tile(images, 2), affine, TSL_MS * 2))
    assert "repeats its times" in t1rho_input(in_one_series).warnings[0]


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ([7], "missing at 10 ms.*slice 3 of 5"),
        ([2, 7, 12, 17], "slice is missing after slice 2"),
        ([5, 6, 7, 8, 9], "echo 2 of series 7 is missing"),
        ([16, 17, 18, 19], "missing at 60 ms"),
    ],
)
def test_missing_images_are_named(lost, message, images, affine):
    kept = [dataset for index, dataset in enumerate(one_series(images, affine)) if index not in lost]
    refused(message, t1rho_input, uploads(kept), error=IncompleteError)


def test_duplicates_are_named(images, affine):
    datasets = one_series(images, affine)
    refused("image 8 of series 7 .* is duplicated", t1rho_input, uploads([*datasets, datasets[7]]))
    refused("duplicated at 10 ms.*slice 3", t1rho_input, uploads([*datasets, one_series(images, affine)[7]]))
    refused("duplicated", t1rho_input, uploads(datasets + one_series(images, affine)))


@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [
        ("PixelSpacing", [2, 2], "another pixel spacing"),
        ("ImageOrientationPatient", [0, 1, 0, 0, 0, -1], "another orientation"),
        ("ImagePositionPatient", [-20, 17.5, 42.25], "is shifted"),
    ],
)
@pytest.mark.parametrize("layout", [one_series, series_per_time])
def test_mixed_geometry_is_named(layout, tag, value, message, images):
    datasets = layout(images[:, :, :1], affine_of())
    setattr(datasets[2], tag, value)
    refused(f"mixed geometry: image .*{message}", t1rho_input, uploads(datasets), tsl_ms=TSL_MS)


def test_files_of_another_kind_are_named(images, affine):
    refused("no MR image", t1rho_input, uploads(one_series(images, affine, SOPClassUID=uid.CTImageStorage)))
    refused("tfl_rfmap", b1_input, uploads(one_series(images, affine)))
    refused("these are B1. maps", t1rho_input, uploads(field_map(affine)[0]))
    refused("is a PNG picture", t1rho_input, Upload("Zzyzx.png", b"\x89PNG\r\n"))
    first, *others = uploads(one_series(images, affine))
    refused("file 20 is damaged or cut short", t1rho_input, [*others, Upload(first.name, first.content[:-9])])


def test_a_field_map_gives_its_field_and_default_shim(images, affine):
    datasets, field = field_map(affine)
    entries = "\n".join(
        f"sTXSPEC.aTxScaleFactor[{c}].d{'Im' if c % 2 else 'Re'}\t = \t{c - 0.5}" for c in range(4)
    )
    block = datasets[0].private_block(0x29, "SIEMENS CSA HEADER", create=True)
    block.add_new(0x20, "OB", f"SV10### ASCCONV BEGIN ###\n{entries}\n### ASCCONV END ###".encode())
    found = b1_input(uploads(datasets + one_series(images, affine)))
    np.testing.assert_allclose(found.values, field, atol=1e-4)
    np.testing.assert_allclose(found.affine, affine, atol=1e-4)
    np.testing.assert_array_equal(found.default_shim, [-0.5, 0.5j, 1.5, 2.5j])
    assert (found.unit, found.warnings) == ("nT/V", [])


@pytest.mark.parametrize("kept", [slice(1, None), slice(-1), slice(20), slice(0, None, 2), slice(-4)])
def test_an_incomplete_field_map_is_refused(kept, affine):
    refused("missing", b1_input, uploads(field_map(affine)[0][kept]), error=IncompleteError)


def test_derived_series_hold_the_maps_and_join_the_study(images, affine):
    files = uploads(one_series(images, affine, SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoë"))
    mask = np.ones(images.shape[:3], bool)
    mask[0] = False
    result = fit(files, mask=mask, model="stretched", uncertainty=True, spin_lock_hz=500)
    written = result.files("dicom")
    assert len(written) == 5 * len(result.maps)
    for file in written:
        dataset = dcmread(io.BytesIO(b"".join(file.chunks)))
        expected = result.maps[file.filename.split("/")[0]][:, :, dataset.InstanceNumber - 1]
        mapping = dataset.RealWorldValueMappingSequence[0]
        stored, step = dataset.pixel_array.T, mapping.RealWorldValueSlope
        if file.filename.startswith(("t1rho_ms/", "amplitude/")):
            assert (dataset.RescaleSlope, dataset.RescaleIntercept) == (step, 0)
        known = np.isfinite(expected)
        np.testing.assert_allclose(
            stored[known] * step + mapping.RealWorldValueIntercept, expected[known], atol=step
        )
        assert not stored[~known].any()
        assert (dataset.StudyInstanceUID, dataset.FrameOfReferenceUID) == (
            scans.STUDY,
            scans.FRAME_OF_REFERENCE,
        )
        assert dataset.PatientName == "Müller^Zoë"
        assert "500 Hz" in dataset.DerivationDescription
    assert_reads([*files, *(Upload("", b"".join(file.chunks)) for file in written)], images, affine)


def test_derived_uids_repeat_only_for_the_same_result(images, affine):
    def first_file(files, **options):
        return b"".join(fit(files, **options).files("dicom")[0].chunks)

    datasets = one_series(images, affine)
    once, other = first_file(uploads(datasets)), first_file(uploads(datasets), skip="first")
    assert once == first_file(uploads(datasets, seed=1), format="dicom")
    assert len({dcmread(io.BytesIO(content)).SOPInstanceUID for content in (once, other)}) == 2
    refused("needs DICOM", fit, images, TSL_MS, format="dicom")


def test_images_that_were_compressed_with_loss_are_named(images, affine):
    found = t1rho_input(uploads(one_series(images, affine, LossyImageCompression="01")))
    assert "compressed with loss" in found.warnings[0]


def test_an_amplitude_in_air_does_not_coarsen_that_of_tissue(images, affine):
    result = fit(uploads(one_series(images, affine)))
    result.amplitude[0, 0, 0], result.status[0, 0, 0] = 1e9, 5
    file = next(file for file in result.files("dicom") if file.filename == "amplitude/0002.dcm")
    dataset = dcmread(io.BytesIO(b"".join(file.chunks)))
    np.testing.assert_allclose(
        dataset.pixel_array.T * dataset.RescaleSlope, result.amplitude[..., 1], atol=0.1
    )


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
@pytest.mark.parametrize("open_ended", [(True, True), (True, False), (False, True)])
def test_sequences_and_items_of_undefined_length(open_ended, syntax, images, affine):
    dataset = enhanced(one_series(images, affine))
    dataset.IconImageSequence = [scans.image(images[:4, :4, 0, 0], affine, 0)]
    dataset.ReferencedStudySequence = []
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = open_ended[0]
            for item in element.value:
                item.is_undefined_length_sequence_item = open_ended[1]
    assert_reads(in_syntax(dataset, syntax), images, affine)


@pytest.mark.parametrize(
    "element", [b"\x09\0\1\x10P\0\0\0", b"\x09\0\1\x10LOP\0"], ids=["implicit", "explicit"]
)
def test_a_private_sequence_that_an_archive_did_not_know(element, images, affine):
    item = b"\xfe\xff\0\xe0\xff\xff\xff\xff" + element + bytes(80) + b"\xfe\xff\x0d\xe0" + bytes(4)
    unknown = b"\x09\0\0\x10UN\0\0\xff\xff\xff\xff" + item + b"\xfe\xff\xdd\xe0" + bytes(4)
    name = b"\x10\0\x10\0PN"
    files = [file.content.replace(name, unknown + name, 1) for file in uploads(one_series(images, affine))]
    assert_reads(files, images, affine)


def test_a_long_compressed_series_is_decoded_in_batches(images, affine, monkeypatch):
    monkeypatch.setattr("scanside.formats.dicom.stack._BYTES_PER_PROCESS", images.nbytes // 7)
    assert_reads([in_syntax(image, uid.RLELossless) for image in one_series(images, affine)], images, affine)
