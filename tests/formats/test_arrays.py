"""NumPy, NIfTI and MATLAB files."""

import io

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.io import loadmat
from scipy.spatial.transform import Rotation

from scanside import design_shim
from scanside.errors import StoppedError
from scanside.formats.arrays import matlab
from scanside.formats.arrays.nifti import write as write_nifti
from scanside.formats.arrays.npy import write_npz
from scanside.formats.files.file import memory_file
from scanside.formats.files.incoming import Upload
from scanside.formats.limits import Reading
from scanside.formats.t1rho.times import time_in_text
from scanside.runtime.run import Run
from scanside.volume import Grid
from tests.formats import scans
from tests.formats.reading import b1_input, fit, refused, t1rho_input
from tests.formats.scans import TSL_MS, coil, gzipped, mat, mat73, nifti, npy, npz, sidecar

WRITERS = {
    "npy": npy,
    "npy, Fortran order": lambda array: npy(np.asfortranarray(array)),
    "npy, big-endian": lambda array: npy(array.astype(array.dtype.newbyteorder(">"))),
    "npz": lambda array: npz(anything=array, note=np.array("text"), scalar=3),
    "npz, compressed": lambda array: npz(np.savez_compressed, anything=array),
    "npz beside a pickle": lambda array: npz(anything=array, header={"a": 1}),
    "nii": lambda array: nifti(array, np.eye(4)),
    "nii.gz": lambda array: gzipped(nifti(array, np.eye(4))),
    "NIfTI-2": lambda array: Upload("", nibabel.Nifti2Image(array, np.eye(4)).to_bytes()),
    "nii, five axes": lambda array: nifti(array[:, :, :, None], np.eye(4)),
    "nibabel image": lambda array: nibabel.Nifti1Image(array, np.eye(4)),
    "mat": lambda array: mat(anything=array, note="text", cells=np.array([1, "a"], object)),
    "mat, compressed": lambda array: mat(compress=True, anything=array),
    "mat, in a struct": lambda array: mat(compress=True, scan={"count": 3, "data": array}),
    "mat 7.3": lambda array: mat73(scan={"data": array}, count=3),
    "zipped nii.gz": lambda array: scans.zipped([gzipped(nifti(array, np.eye(4)))]),
    "list of arrays": lambda array: list(np.moveaxis(array, -1, 0)),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_format_gives_the_same_values(write, images):
    np.testing.assert_array_equal(t1rho_input(write(images), tsl_ms=TSL_MS).values, images)
    np.testing.assert_array_equal(b1_input(write(coil())).values, coil())


@pytest.mark.parametrize("name", ["npy", "npz", "nii"])
def test_plain_formats_are_views_of_the_upload(name, images):
    file = WRITERS[name](images)
    assert np.shares_memory(t1rho_input(file, tsl_ms=TSL_MS).values, np.frombuffer(file.content, np.uint8))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    arrays.arrays(
        arrays.integer_dtypes(endianness="=")
        | arrays.floating_dtypes(endianness="=", sizes=(32, 64))
        | arrays.complex_number_dtypes(endianness="="),
        arrays.array_shapes(min_dims=2, max_dims=4),
        elements={"allow_infinity": False},
    )
)
def test_matlab_reader_agrees_with_scipy(array):
    for compress in (False, True):
        content = mat(compress, a=array, s={"inner": array}).content
        ours = matlab.read(memory_file("b1", "", "", content), Reading()).arrays
        theirs = loadmat(io.BytesIO(content))
        np.testing.assert_array_equal(ours["a"].load(), theirs["a"])
        np.testing.assert_array_equal(ours["s.inner"].load(), theirs["s"]["inner"][0, 0])


def test_every_writer_stops_with_its_run():
    run, values = Run(), np.ones((2, 2, 2), np.float32)
    run.cancelled.set()
    for write in (
        lambda: matlab.write({"a": values}, "a.mat", run),
        lambda: write_npz({"a": values}, "a.npz", run),
        lambda: write_nifti(values, Grid(values.shape), "a.nii.gz", "", run),
    ):
        with pytest.raises(StoppedError):
            write()


def test_matlab_73_is_read_however_its_chunks_are_stored():
    b1 = coil((13, 10, 3))
    for storage in (
        {"compression": 3, "chunks": (3, 2, 4, 5)},
        {"compression": 3, "shuffle": True, "fletcher32": True},
        {"compression": 3, "chunks": (4, 3, 10, 13)},
        {},
    ):
        np.testing.assert_array_equal(b1_input(mat73(storage, b1=b1)).values, b1)


def test_a_large_matlab_73_variable_is_loaded_on_its_own():
    b1 = np.zeros((256, 256, 9, 4), np.complex64)
    b1[3, 200, 7] = [1, 2j, 3, 4]
    np.testing.assert_array_equal(b1_input(mat73(b1=b1)).values, b1)


def test_variables_are_found_by_name_or_listed():
    b1, mask = coil(), np.abs(coil()[..., 0]) > 2
    np.testing.assert_array_equal(b1_input(mat(B1=b1, other=2 * b1, Mask=mask)).mask, mask)
    file = mat(tx=b1, rx=2 * b1, M=mask)
    refused(r"b1: .*'tx' \(12×10×3×4 complex\), 'rx'.*variables", b1_input, file)
    chosen = b1_input(file, variables="b1=rx, mask=M")
    np.testing.assert_array_equal(chosen.values, 2 * b1)
    np.testing.assert_array_equal(chosen.mask, mask)
    assert b1_input(file, variables="b1=rx").mask is None
    refused("no file holds 'roi'", b1_input, file, variables="b1=rx,mask=roi")
    refused("'maps' is not a part", b1_input, file, variables="maps=rx")


def test_the_count_of_times_picks_the_images_from_other_variables(images):
    found = t1rho_input(mat(data=images, roi=images[..., 0], TSL=TSL_MS), variables="tsl_ms=TSL")
    np.testing.assert_array_equal(found.values, images)


def test_a_part_that_is_sent_wins(images):
    inside, sent = np.ones(images.shape[:3], bool), images[..., 0] % 2 == 0
    file = npz(images=images, tsl_ms=TSL_MS, mask=inside)
    assert t1rho_input(file).tsl_ms == TSL_MS
    found = t1rho_input(file, tsl_ms="2 20 60 120", mask=sent)
    assert found.tsl_ms == (2, 20, 60, 120)
    np.testing.assert_array_equal(found.mask, sent)


def test_an_axis_elsewhere_is_named_and_never_guessed(images):
    first = np.moveaxis(images, -1, 0)
    np.testing.assert_array_equal(t1rho_input(first, tsl_ms=TSL_MS, time_axis=0).values, images)
    refused("has 4 times, but .* have 5.*time_axis", t1rho_input, first, tsl_ms=TSL_MS)
    channels_first = np.moveaxis(coil((32, 32, 1), 8)[:, :, 0], -1, 0)
    refused("first axis or the last.*channel_axis", b1_input, channels_first)
    assert b1_input(channels_first, channel_axis=0).values.shape == (32, 32, 8)
    refused("96 channels", b1_input, np.ones((96, 8, 96), complex))


def test_nifti_scaling_and_units_are_applied(images, affine):
    image = nibabel.Nifti1Image(images, np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine)
    image.header.set_xyzt_units("meter")
    content = bytearray(image.to_bytes())
    content[112:120] = np.float32([0.5, 7]).tobytes()
    found = t1rho_input(bytes(content), tsl_ms=TSL_MS)
    np.testing.assert_array_equal(found.values, images * 0.5 + 7)
    np.testing.assert_allclose(found.affine, affine, atol=1e-4)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from([nibabel.Nifti1Image, nibabel.Nifti2Image]),
    order=st.sampled_from("<>"),
    dtype=st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]),
    form=st.sampled_from(["set_qform", "set_sform"]),
    angles=st.tuples(*[st.sampled_from([0, 90, 180, -35, 12.5])] * 3),
    sides=st.sampled_from([(1, 2, 3), (-0.5, 1, 4)]),
)
def test_nifti_reader_agrees_with_nibabel(kind, order, dtype, form, angles, sides):
    values = np.linspace(-3, 40, 24).reshape(2, 3, 1, 4)
    image = kind(values, None, kind.header_class(endianness=order), dtype=dtype)
    turn = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    getattr(image, form)(nibabel.affines.from_matvec(turn * sides, [5, -6, 7]), 1)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the values"))
    theirs = kind.from_bytes(image.to_bytes())
    ours = t1rho_input(image.to_bytes(), tsl_ms=TSL_MS)
    np.testing.assert_allclose(ours.values, np.asarray(theirs.dataobj), atol=1e-4)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-5)


def per_time(images, affine, key="SpinLockTime", order=(2, 0, 3, 1)):
    pairs = (
        (nifti(images[..., n], affine, f"e{n}.nii"), sidecar(f"e{n}.json", **{key: TSL_MS[n] / 1e3}))
        for n in order
    )
    return [file for pair in pairs for file in pair]


def test_sidecars_give_times_in_seconds(images, affine, tmp_path):
    files = per_time(images, affine)
    folder = scans.folder_of(files, tmp_path)
    for sent in (files, folder, scans.zipped(files), sorted(folder.glob("*.nii"))):
        for typed in (None, "60 1 10 30"):
            found = t1rho_input(sent, tsl_ms=typed)
            np.testing.assert_array_equal(found.values, images)
            assert (found.tsl_ms, found.warnings) == (TSL_MS, [])
    assert "T2" in t1rho_input(per_time(images, affine, "EchoTime")).warnings[0]
    assert t1rho_input(per_time(images, affine, "Prep"), tsl_tag="Prep").tsl_ms == TSL_MS
    whole = [
        nifti(images, affine),
        sidecar("other.json", SpinLockTime=[0.001, 0.01, 0.03, 0.06], SpinLockFrequency=500),
    ]
    assert fit(whole).spin_lock_hz == 500


def test_flaws_of_separate_files_are_named(images, affine):
    files = per_time(images, affine)
    refused("time of file 7 is unknown", t1rho_input, files[:-1])
    refused(
        "is 60, but sidecars give seconds",
        t1rho_input,
        [nifti(images, affine), sidecar("a.json", SpinLockTime=TSL_MS)],
    )
    shifted = nifti(images[..., 1], affine + np.eye(4, k=3), "e1.nii")
    refused("mixed geometry", t1rho_input, [*files[:-2], shifted, files[-1]])


def test_files_in_the_wrong_order_are_caught(images, affine, tmp_path):
    named = [nifti(images[..., n], affine, f"tsl{time}.nii") for n, time in enumerate((5, 10, 30, 60))]
    refused("by their names", fit, sorted(named, key=lambda file: file.name), "5,10,30,60")
    found = t1rho_input(scans.folder_of(named, tmp_path), tsl_ms="5,10,30,60")
    np.testing.assert_array_equal(found.values, images)
    refused(
        "30 ms is clearly brighter than the one at 10", fit, [images[..., n] for n in (0, 2, 1, 3)], TSL_MS
    )
    assert "clearly brighter" in fit(images[..., [0, 2, 1, 3]], TSL_MS).warnings[0]


def test_magnitude_and_phase_files_make_complex_maps(affine):
    b1 = coil()
    files = [
        nifti(np.angle(b1), affine, "a_part-phase_TB1.nii"),
        nifti(np.abs(b1), affine, "a_part-mag_TB1.nii"),
    ]
    np.testing.assert_allclose(b1_input(files).values, b1, atol=1e-5)
    phantom = [nifti(np.abs(b1[..., n]), affine, f"gel_ph_{n}.nii") for n in range(4)]
    np.testing.assert_array_equal(t1rho_input(phantom, tsl_ms=TSL_MS).values, np.abs(b1))
    unknown_unit = nifti(np.angle(b1) * 7, affine, "a_part-phase_TB1.nii")
    refused("no header gives its unit", b1_input, [unknown_unit, files[1]])


def test_a_folder_may_hold_the_other_parts(images, affine, tmp_path):
    mask = (images[..., 0] % 2).astype(np.uint8)
    files = [nifti(images, affine), nifti(mask, affine, "mask.nii"), Upload("tsl_ms.txt", b"1\n10\n30\n60\n")]
    found = t1rho_input(
        scans.folder_of([*files, Upload(".DS_Store", b"\0\0"), Upload("notes.pdf", b"%PDF")], tmp_path)
    )
    assert found.tsl_ms == TSL_MS
    np.testing.assert_array_equal(found.mask, mask)


@pytest.mark.parametrize(
    "text",
    [
        "1, 10, 30, 60",
        "1 10 30 60\n",
        "[1;10;30;60]",
        "\ufeff1\r\n10\r\n30\r\n60\r\n\r\n",
        "TSL (ms)\n1.0\n1e1\n30\n60\n",
        '"tsl_ms"\n"1"\n"10"\n"30"\n"60"',
        "# T1rho, 500 Hz\n1 ms\t10 ms\t30 ms\t60 ms",
        "1,\n10,\n30,\n60,\n",
    ],
)
def test_times_as_people_save_them(text, images):
    assert t1rho_input(images, tsl_ms=Upload("t.txt", text.encode())).tsl_ms == TSL_MS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0,5\n10,5", "decimal comma"),
        (b"TSL (s)\n0.1\n0.2\n0.3\n0.6", "unit other than ms"),
        (b"1\nZzyzx\n30\n60", "entry 2"),
        ("1 10 30 60".encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_times_are_refused(content, message, images):
    refused(message, t1rho_input, images, tsl_ms=Upload("t.txt", content))


def test_a_part_inside_a_struct_is_not_passed_over():
    b1, mask = coil(), np.abs(coil()[..., 0]) > 2
    np.testing.assert_array_equal(b1_input(mat(scan={"tx": b1, "mask": mask})).mask, mask)
    assert b1_input(mat(tx=b1, options={"mask": 1})).mask is None
    twice = mat(tx=b1, before={"mask": mask}, after={"mask": ~mask})
    refused("'before.mask' and 'after.mask'", b1_input, twice)
    np.testing.assert_array_equal(b1_input(twice, variables="mask=after.mask").mask, ~mask)
    np.testing.assert_array_equal(b1_input(twice, mask=mask).mask, mask)


def test_plain_hdf5_is_not_read_with_its_axes_reversed():
    """That would transpose SAR matrices, which stay Hermitian and give another SAR."""
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file["vops"] = scans.sar_matrices(6)
    for name in ("vops.h5", "vops.mat"):
        refused("order of its axes", design_shim, coil(), vops=Upload(name, stream.getvalue()))


def test_a_mask_that_was_rescaled_marks_the_same_voxels_for_a_shim():
    mask = np.abs(coil()[..., 0]) > 2
    np.testing.assert_array_equal(design_shim(coil(), np.where(mask, 0.9999, 1e-5)).mask, mask)


def test_real_and_imaginary_files_are_not_paired_in_different_orders(images):
    files = [
        nifti(images[..., n], np.eye(4), f"{3 - n}_{half}.nii") for n in range(4) for half in ("real", "imag")
    ]
    sidecars = [sidecar(f"{3 - n}_real.json", SpinLockTime=time / 1e3) for n, time in enumerate(TSL_MS)]
    refused("do not record the same times", t1rho_input, scans.zipped(files + sidecars))


def test_linked_folders_are_read_once_and_never_upwards(images, tmp_path):
    for n, time in enumerate(TSL_MS):
        folder = tmp_path / ("subject" if n else "elsewhere")
        files = [nifti(images[..., n], np.eye(4), f"{n}.nii"), sidecar(f"{n}.json", SpinLockTime=time / 1e3)]
        scans.folder_of(files, folder)
    scans.folder_of([nifti(images[..., 0], np.eye(4))], tmp_path / "other subject")
    for name, target in {"first": "elsewhere", "again": "elsewhere", "up": ".", "self": "subject"}.items():
        (tmp_path / "subject" / name).symlink_to(tmp_path / target)
    np.testing.assert_array_equal(t1rho_input(tmp_path / "subject").values, images)


@pytest.mark.parametrize(
    ("text", "unit", "time"),
    [
        ("T1rho_3D_TSL10", "ms", 10),
        ("T1rho 500Hz TSL=2.5 ms", "ms", 2.5),
        ("T1rho_TSL500us", "ms", 0.5),
        ("T1rho_TSL_0.01s", "ms", 10),
        ("T1rho_TSL10ms", "s", 0.01),
        ("T1rho_TSL10_s", "ms", 10),
        ("T1rho_TSL10 sag_p2", "ms", 10),
        ("T1rho_TSL2p5", "ms", None),
        ("T1rho_TSL2,5", "ms", None),
        ("T1rho 10 500Hz", "ms", None),
    ],
)
def test_a_time_in_a_description_is_read_whole_or_not_at_all(text, unit, time):
    assert time_in_text(text, unit) == pytest.approx(time)


def test_two_scans_are_not_joined_as_one_coil():
    refused("2 files, with up to 4 channels each", b1_input, [npy(coil()), mat(b1=coil())])
    np.testing.assert_array_equal(b1_input([npy(coil()[..., [n]]) for n in range(4)]).values, coil())
    assert "one channel each" in b1_input([npy(coil()[:, :, z]) for z in range(2)]).warnings[0]


def test_channels_in_a_shells_order_are_refused(tmp_path):
    b1 = coil(channels=12)
    files = [nifti(b1[..., n], np.eye(4), f"sub7_ch{n + 1}_7T.nii") for n in range(12)]
    refused("order 10, 11, 12, 1, 2", b1_input, sorted(files, key=lambda file: file.name))
    for sent in (files, scans.folder_of(files, tmp_path)):
        np.testing.assert_array_equal(b1_input(sent).values, b1)


@pytest.mark.parametrize("scaled", [lambda turns: turns, lambda turns: 2 * turns, lambda turns: turns + 0.5])
def test_a_normalised_phase_is_not_taken_for_radians(scaled):
    b1 = coil()
    phase = scaled(np.angle(b1) / (2 * np.pi))
    files = [nifti(np.abs(b1), np.eye(4), "b1_mag.nii"), nifti(phase, np.eye(4), "b1_phase.nii")]
    refused("no header gives its unit", b1_input, files)


@pytest.mark.parametrize("phases", [[0, 90, 180, 270], [0, -90, 180, 90], np.pi / 2 * np.arange(4)])
def test_a_list_of_phases_is_not_taken_for_amplitudes(phases):
    refused("list of phases", design_shim, coil(), baseline=phases)
    assert design_shim(coil(), baseline=[1, 2, 3, 4]).baseline.scale == pytest.approx(30**0.5)
