"""Which images of a folder are the scan, and how they were prepared: the same in DICOM and after dcm2niix."""

import struct
import subprocess

import numpy as np
import pytest
from pydicom.uid import generate_uid

from scanside import design_shim, samples
from scanside.formats.files.incoming import Upload
from tests.formats import scans
from tests.formats.reading import b1_input, fit, refused, t1rho_input
from tests.formats.scans import TSL_MS, coil, nifti, one_series, series_per_time, sidecar, uploads

ACQUIRED = ["ORIGINAL", "PRIMARY", "M", "ND"]
MAPSS_MS = (0, 10, 40, 80, 12.8, 25.7, 51.4)


def converted(datasets):
    """As dcm2niix leaves DICOM images: a NIfTI and a sidecar for each echo of each series."""
    volumes = {}
    for one in datasets:
        volumes.setdefault((one.SeriesNumber, one.get("EchoNumbers", 0), *one.ImageType), []).append(one)
    files = []
    for count, (first, *others) in enumerate(volumes.values()):
        fields = {key: first.get(key) for key in ("SeriesDescription", "Manufacturer")}
        fields |= {"SeriesNumber": int(first.SeriesNumber), "EchoNumber": int(first.get("EchoNumbers", 0))}
        fields |= {"EchoTime": first.EchoTime / 1e3, "RepetitionTime": first.RepetitionTime / 1e3}
        fields["ImageType"] = "_".join(first.ImageType).replace(" ", "_").split("_")
        values = np.stack([one.pixel_array.T for one in (first, *others)], -1)
        name = "zyxwvutsrqponmlkjihg"[count]
        files += [nifti(values, scans.affine_of("oblique"), f"{name}.nii"), sidecar(f"{name}.json", **fields)]
    return files


def by_dcm2niix(datasets, folder):
    scans.folder_of(uploads(datasets), folder / "dicom")
    subprocess.run(["dcm2niix", "-o", folder, folder / "dicom"], check=True, capture_output=True)
    return sorted(folder.glob("*.nii"))


@pytest.fixture(params=["DICOM", "NIfTI", pytest.param("dcm2niix", marks=pytest.mark.external)])
def read(request, tmp_path_factory):
    def read(datasets, **options):
        if request.param != "dcm2niix":
            return t1rho_input(
                scans.zipped({"DICOM": uploads, "NIfTI": converted}[request.param](datasets)), **options
            )
        found = t1rho_input(by_dcm2niix(datasets, tmp_path_factory.mktemp("converted")), **options)
        found.values = found.values[:, ::-1]
        return found

    return read


def volume(values, affine, series, **tags):
    return [scans.image(values[:, :, z], affine, z, series, InstanceNumber=z + 1, **tags) for z in range(5)]


def series_per_echo(images, affine):
    return [
        one
        for n, time in enumerate(TSL_MS)
        for one in volume(images[..., n], affine, 11 + n, EchoTime=time, SeriesDescription=f"se_te{time}")
    ]


@pytest.mark.parametrize("layout", [one_series, series_per_echo])
@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "PRIMARY", "T2 MAP", "ND"], "EchoTime": 10},
        {"ImageType": ["DERIVED", "SECONDARY", "PROCESSED"], "SeriesDescription": "se_te", "EchoTime": 0.5},
        {"SeriesDescription": "pd_tse", "EchoTime": 45, "RepetitionTime": 900},
        {"SeriesDescription": "pd_tse", "EchoTime": 45},
    ],
)
def test_another_series_on_the_same_slices_is_no_echo(tags, layout, read, images, affine):
    datasets = layout(images, affine) + volume(images[..., 0] // 3, affine, 20, **tags)
    for options in ({}, {"tsl_tag": "EchoTime"}, {"tsl_ms": TSL_MS}):
        found = read(datasets, **options)
        np.testing.assert_array_equal(found.values, images)
        assert found.tsl_ms == TSL_MS


def test_an_echo_train_is_fitted_and_called_t2_unless_the_series_or_the_user_says_otherwise(
    read, images, affine
):
    echoes = one_series(images, affine, SeriesDescription="Sag T2 map")
    named = one_series(images, affine, SeriesDescription="3D spin-lock")
    found = [read(echoes), read(echoes, tsl_tag="EchoTime"), read(named)]
    assert [each.tsl_ms for each in found] == [TSL_MS] * 3
    assert ["of T2" in "".join(each.warnings) for each in found] == [True, False, False]


def test_a_copy_that_stopped_before_the_last_time_is_refused(images, affine):
    first = uploads(one_series(images, affine, ImagesInAcquisition=20)[:15])
    refused("last times may be missing.*20 images", t1rho_input, first)
    assert t1rho_input(first, tsl_ms=TSL_MS[:3]).tsl_ms == TSL_MS[:3]


def test_a_short_series_named_mapss_must_say_which_images_are_t2(read, images, affine):
    datasets = one_series(images, affine, (0, 40, 15, 30), SeriesDescription="MAPSS T1rho T2")
    refused("t2_prep_ms: by its name", read, datasets)


def test_a_localiser_in_a_dcm2niix_folder_is_passed_over(images, affine):
    files = converted(one_series(images, affine))
    for name in ("axial", "sagittal", "coronal"):
        files += [
            nifti(images[..., 0], scans.affine_of(name), f"{name}.nii"),
            sidecar(f"{name}.json", SeriesNumber=1, EchoTime=0.005),
        ]
    np.testing.assert_array_equal(t1rho_input(scans.zipped(files)).values, images)


def test_two_scans_are_chosen_between_by_number(read, images, affine):
    datasets = one_series(images // 2, affine) + one_series(images, affine, series=9)
    refused(r"could be meant: 7 \(.*; 9 \(.*with series", read, datasets)
    np.testing.assert_array_equal(read(datasets, series=9).values, images)
    assert read(datasets, tsl_ms=TSL_MS * 2).values.shape[3] == 8


@pytest.mark.parametrize(
    "kind",
    ["R2_UNSPECIFIED R2 UNSPECIFIED", "T2_STAR_UNSPECIF T2_STAR UNSPECIFIED", "B0_MAP B0 FFE", "FF FF SE"],
)
def test_philips_calculated_images_are_no_echo(kind, images, affine):
    datasets = one_series(
        images, affine, Manufacturer="Philips", ImageType=[*ACQUIRED[:2], "M_SE", "M", "SE"]
    )
    image_type = [*ACQUIRED[:2], *kind.split()]
    datasets += volume(
        images[..., 0] // 99, affine, 7, Manufacturer="Philips", ImageType=image_type, EchoTime=0
    )
    for sent in (uploads(datasets), uploads([scans.enhanced(datasets)]), converted(datasets)):
        np.testing.assert_array_equal(t1rho_input(sent).values, images)


def test_a_computed_series_is_fitted_only_when_it_is_named(images, affine):
    water = uploads(
        one_series(
            images, affine, Manufacturer="Philips", ImageType=["DERIVED", "PRIMARY", "W", "W", "DERIVED"]
        )
    )
    refused("computed maps.*name it with series", t1rho_input, water)
    np.testing.assert_array_equal(t1rho_input(water, series=7).values, images)


@pytest.mark.parametrize("sequence", ["*tfl2d1_160", "*tfl2d1_16"])
@pytest.mark.parametrize("layout", [one_series, series_per_time])
def test_a_turboflash_is_no_field_map(layout, sequence, images, affine):
    files = uploads(layout(images, affine, SequenceName=sequence))
    np.testing.assert_array_equal(t1rho_input(files, tsl_ms=TSL_MS).values, images)
    refused("go to the t1rho job", b1_input, files)


def test_a_field_map_without_its_text_is_known_by_its_order(affine):
    datasets, _ = scans.field_map(affine)
    for one in datasets:
        del one.ImageComments, one.SeriesDescription
    refused("B1. maps.*shim job", t1rho_input, uploads(datasets), tsl_ms=range(8))
    assert b1_input(uploads(datasets)).values.shape == (12, 10, 5, 4)


def test_a_coil_with_ever_weaker_channels_is_no_decay():
    b1 = samples.head((32, 32, 4), channels=4).b1 * np.float32([1, 0.8, 0.6, 0.05])
    np.testing.assert_array_equal(b1_input(b1).values, b1)


def test_each_job_points_to_the_other(images, affine):
    b1 = samples.head((32, 32, 4), channels=4).b1
    for sent, options in (
        (uploads(scans.field_map(affine)[0]), {"series": 2}),
        (scans.npz(b1=coil(), mask=np.ones((12, 10, 3))), {}),
        ([nifti(coil(), affine), sidecar("images.json", Units="nT/V")], {}),
        (b1, {}),
        (np.abs(b1), {}),
    ):
        refused("B1. maps.*shim job", fit, sent, TSL_MS, **options)
    for sent in (
        images,
        images * np.exp(0.3j),
        scans.npz(images=images * 1j, tsl_ms=TSL_MS),
        [nifti(images * 1j, affine), sidecar("images.json", SpinLockTime=[0, 0.01, 0.02, 0.03])],
    ):
        refused("go to the t1rho job", design_shim, sent)


@pytest.mark.parametrize("changed", [["StudyInstanceUID"], ["StudyInstanceUID", "SeriesInstanceUID"]])
@pytest.mark.parametrize("per_image", [False, True])
def test_study_uids_that_an_anonymiser_split(per_image, changed, images, affine):
    datasets = one_series(images, affine)
    for one in datasets:
        for keyword in changed:
            own = one.SOPInstanceUID if per_image else str(one.EchoTime)
            setattr(one, keyword, generate_uid(entropy_srcs=[keyword, own]))
    for options in ({}, {"series": 7}, {"tsl_ms": TSL_MS}):
        found = t1rho_input(uploads(datasets), **options)
        np.testing.assert_array_equal(found.values, images)
        assert found.warnings == []
    for one in datasets[10:]:
        one.PatientID = "another"
    refused("of 2 patients", t1rho_input, uploads(datasets), series=7)
    refused("of 2 patients", t1rho_input, uploads(datasets[5:15]))


def test_two_visits_are_not_joined_by_a_constant_frame_of_reference(images, affine):
    datasets = series_per_echo(images, affine)
    for one in datasets[10:]:
        one.StudyInstanceUID, one.StudyDate = "1.9", "20010101"
    refused("several series could be meant", t1rho_input, uploads(datasets))


def test_ge_research_echoes_are_ordered_by_their_raw_data_run(images, affine):
    datasets = one_series(images, affine, Manufacturer="GE MEDICAL SYSTEMS")
    for run, one in enumerate(datasets):
        one.EchoTime, one.EchoNumbers, one.InstanceNumber = 10, 1, run % 5 + 1
        one.private_block(0x19, "GEMS_ACQU_01", create=True).add_new(0xA2, "SL", run)
    np.testing.assert_array_equal(t1rho_input(uploads(datasets), tsl_ms=TSL_MS).values, images)


def test_the_scanners_magnitudes_are_kept_beside_real_and_imaginary_images(images, affine):
    phase = np.random.default_rng(0).uniform(-3, 3, images.shape)
    other = images * np.linspace(1, 0.8, 4) * np.exp(1j * phase)
    parts = {"M": images.astype(np.int16), "R": other.real.astype(np.int16), "I": other.imag.astype(np.int16)}
    datasets = [
        one
        for letter, values in parts.items()
        for one in one_series(values, affine, ImageType=[*ACQUIRED[:2], letter])
    ]

    def per_echo(order):
        stacked = np.stack([parts[letter] for letter in order], -1)
        pairs = (
            (nifti(stacked[..., n, :], affine, f"e{n}.nii"), sidecar(f"e{n}.json", EchoTime=time / 1e3))
            for n, time in enumerate(TSL_MS)
        )
        return [file for pair in pairs for file in pair]

    for sent in (uploads(datasets), converted(datasets), per_echo("MRI"), per_echo("RIM")):
        found = t1rho_input(sent)
        np.testing.assert_allclose(np.abs(found.values), images, rtol=1e-6)
        np.testing.assert_allclose(np.angle(found.values), phase, atol=0.01)
    assert t1rho_input(per_echo("MRI")[::2], tsl_ms=TSL_MS).values.shape == images.shape
    refused("not magnitude, real and imaginary", t1rho_input, per_echo("MMM"))


def test_real_and_imaginary_parts_along_an_axis_of_b1(affine):
    b1 = coil()
    pairs = np.stack([b1.real, b1.imag], -1)
    for sent, options in (
        (pairs, {}),
        (np.moveaxis(pairs, -1, 0), {}),
        (pairs.transpose(4, 3, 0, 1, 2), {"channel_axis": 1}),
        (scans.mat(tx=pairs, mask=np.ones(b1.shape[:3])), {}),
        (nifti(pairs.swapaxes(3, 4), affine), {}),
        ([nifti(pairs[:, :, :, n], affine, f"ch{n}.nii") for n in range(4)], {}),
    ):
        found = b1_input(sent, **options)
        np.testing.assert_array_equal(found.values, b1)
        assert "its real and then its imaginary part" in found.warnings[0]
    refused("never negative.*b1_mag and b1_phase", b1_input, np.stack([np.abs(b1), np.angle(b1)], -1))
    np.testing.assert_allclose(
        b1_input([scans.npy(np.abs(b1), "b1_mag.npy"), scans.npy(np.angle(b1), "b1_phase.npy")]).values,
        b1,
        atol=1e-5,
    )


@pytest.mark.parametrize("field", [32, 30], ids=["comment", "extra"])
def test_a_zip_whose_directory_ends_early_is_refused(field, images, affine):
    datasets = sorted(one_series(images, affine), key=lambda one: one.InstanceNumber % 5 == 0)
    content = bytearray(
        scans.zipped([Upload(f"{n:02}", uploads([one])[0].content) for n, one in enumerate(datasets)]).content
    )
    struct.pack_into(
        "<H", content, content.index(b"PK\1\2", content.rindex(b"PK\3\4")) + 15 * 48 + field, 999
    )
    refused("damaged", t1rho_input, bytes(content))


@pytest.mark.parametrize("typed", [{}, {"tsl_ms": sorted(MAPSS_MS)}, {"tsl_ms": MAPSS_MS}])
def test_mapss_is_parted_into_spin_locks_and_t2_preparations(typed, read, affine):
    images = scans.decays(tsl_ms=MAPSS_MS)[0]
    found = read(one_series(images, affine, MAPSS_MS, SeriesDescription="Sag MAPSS T1rho T2"), **typed)
    np.testing.assert_array_equal(found.values, images)
    assert (found.tsl_ms, found.t2_prep_ms) == ((0, 10, 40, 80, 0, 0, 0), (0, 0, 0, 0, 12.8, 25.7, 51.4))
    assert read(one_series(images, affine, MAPSS_MS, SeriesDescription="MAPSS T1rho")).t2_prep_ms is None


def test_sidecars_give_each_images_preparation_and_frequency(images, affine):
    said = [{"SpinLockTime": 0}, {"SpinLockTime": 0.02, "SpinLockFrequency": 100}]
    said += [{"SpinLockTime": 0.02, "SpinLockFrequency": 500}, {"T2PrepDuration": 0.03}]
    files = [
        file
        for n in range(4)
        for file in (nifti(images[..., n], affine, f"{n}.nii"), sidecar(f"{n}.json", **said[n]))
    ]
    found = t1rho_input(files)
    np.testing.assert_array_equal(found.values, images[..., [0, 3, 1, 2]])
    assert (found.tsl_ms, found.t2_prep_ms, found.spin_lock_hz) == (
        (0, 0, 20, 20),
        (0, 30, 0, 0),
        (0, 0, 100, 500),
    )


def test_a_series_per_frequency_is_one_scan(read, images, affine):
    low = one_series(images // 2, affine, SeriesDescription="T1rho_100Hz")
    found = read(low + one_series(images, affine, series=8, SeriesDescription="T1rho_500Hz"))
    order = np.lexsort((found.tsl_ms, found.spin_lock_hz))
    np.testing.assert_array_equal(found.values[..., order], np.concatenate([images // 2, images], -1))
    assert (sorted(set(found.spin_lock_hz)), found.warnings) == ([100, 500], [])
    assert read(low).spin_lock_hz == 100


def test_only_an_echo_train_is_one_excitation(read, images, affine):
    assert read(one_series(images, affine, SeriesDescription="mese")).excitations == (7,) * 4
    assert read(one_series(images, affine)).excitations is None
    assert read(series_per_echo(images, affine)).excitations is None
