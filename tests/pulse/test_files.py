"""What the pulse job reads beyond a shim's files, the site's conventions, and the phantom check."""

import io
import json

import nibabel
import numpy as np
import pytest
from scipy.io import loadmat

from scanside import PulseResult, SetupError, design_pulse, design_shim
from scanside.formats.files.incoming import Upload
from scanside.settings import settings
from tests.formats.reading import refused
from tests.formats.scans import mat, nifti, npz
from tests.pulse.bloch import content, flip_deg, from_ini, from_pulseq, from_reply, positions_of
from tests.pulse.cases import Head, head, nrmse

HEAD = head()
MAPS = npz(b1=HEAD.b1, mask=HEAD.mask, affine=HEAD.affine)
SMALL = {"flip_angle_deg": 10, "pulse_ms": 2, "b1_unit": "uT/V"}


def sidecar(**fields):
    return Upload("b0.json", json.dumps(fields).encode())


def test_a_b0_map_on_another_grid_or_in_radians_gives_the_same_pulse():
    def linear(shape, affine):
        return (positions_of(np.ones(shape), affine) @ [1.1, -0.7, 2]).reshape(shape)

    expected = design_pulse(MAPS, b0_hz=linear(HEAD.mask.shape, HEAD.affine), **SMALL)
    affine = np.array([[0, 0, -17.0, 130], [15, 0, 0, -100], [0, 9, 0, 0], [0, 0, 0, 1]])
    other = linear((17, 10, 16), affine)
    for files in (
        [nifti(other, affine)],
        [nifti(2 * np.pi * other, affine, "b0.nii"), sidecar(Units="rad/s")],
    ):
        result = design_pulse(MAPS, b0_hz=files, **SMALL)
        np.testing.assert_allclose(result.baseline_flip_deg, expected.baseline_flip_deg, rtol=1e-4)
    assert "b0_hz" in result.input.parts
    refused(
        "^b0_hz: has no value in .*% of the mask", design_pulse, MAPS, b0_hz=nifti(other[:8], affine), **SMALL
    )


@pytest.mark.parametrize(
    ("b0_hz", "message"),
    [
        ([nifti(HEAD.b0_hz, HEAD.affine, "b0.nii"), sidecar(EchoTime1=0.004)], "is a phase"),
        (
            [nifti(HEAD.b0_hz, HEAD.affine, "b0.nii"), sidecar(Units="ppm")],
            "its sidecar gives the unit 'ppm'",
        ),
        (1j * HEAD.b0_hz, "is a phase"),
        (HEAD.b0_hz + 297e6, "reaches 2.97e\\+08"),
        (np.round(2048 + 10 * HEAD.b0_hz), "reaches"),
        (np.angle(np.exp(0.02j * HEAD.b0_hz)), "lies within ±2π"),
        (HEAD.b0_hz[1:], "has shape"),
    ],
)
def test_a_b0_map_that_is_not_an_offset_in_hz_is_refused(b0_hz, message):
    refused(f"^b0_hz: {message}", design_pulse, MAPS, b0_hz=b0_hz, **SMALL)


def test_maps_need_a_position_and_a_unit():
    refused("^b1: has no position.* affine", design_pulse, HEAD.b1, HEAD.mask, **SMALL)
    refused("^b1: its affine is the identity", design_pulse, nifti(HEAD.b1, np.eye(4)), **SMALL)
    in_metres = np.diag([1e-3, 1e-3, 1e-3, 1]) @ HEAD.affine
    refused("^b1: its affine makes it 0.2 mm across", design_pulse, nifti(HEAD.b1, in_metres), **SMALL)
    refused("^b1_unit: a pulse needs", design_pulse, MAPS, flip_angle_deg=10, pulse_ms=2)
    borrowed = design_pulse(HEAD.b1, HEAD.mask, b0_hz=npz(b0_hz=HEAD.b0_hz, affine=HEAD.affine), **SMALL)
    np.testing.assert_array_equal(borrowed.flip_deg, HEAD.design(flip_angle_deg=10, pulse_ms=2).flip_deg)


@pytest.mark.parametrize("design", [design_pulse, design_shim])
@pytest.mark.parametrize(
    ("gain", "unit", "doubted"), [(1, "uT/V", False), (1, "nT/V", True), (1e3, "uT/V", True)]
)
def test_a_unit_that_gives_no_coils_field_is_doubted(design, gain, unit, doubted):
    result = design(nifti(gain * HEAD.b1, HEAD.affine), HEAD.mask, **SMALL | {"b1_unit": unit})
    assert any("Check their unit" in warning for warning in result.warnings) == doubted


def adjustment(subject, **more):
    rows, columns, slices, channels = subject.b1.shape
    fields = {
        "S": subject.b1.transpose(0, 1, 3, 2).reshape(rows * columns, channels, slices, order="F"),
        "W": subject.mask.astype(float),
        "B0": subject.b0_hz,
        "values_m": 14.0 * np.arange(rows) - 80,
        "values_n": 14.0 * np.arange(columns) - 90,
        "values_s": 12.0 * np.arange(slices) + 5,
    }
    return mat(Adj=fields | more)


def test_an_adjdatauser_gives_b0_and_positions():
    options = {"flip_angle_deg": 10, "pulse_ms": 2, "gradient_axes": "RAS"}
    guessed = design_pulse(adjustment(HEAD, image_ori=1), **options)
    np.testing.assert_array_equal(guessed.affine[:3], [[0, 0, -12, -5], [-14, 0, 0, 80], [0, 14, 0, -90]])
    refused("^map_axes: is needed", guessed.files, "ini")
    result = design_pulse(adjustment(HEAD, image_ori=1, image_ipr=np.pi / 2), map_axes="ipl", **options)
    np.testing.assert_array_equal(result.affine[:3], [[0, 0, -12, -5], [0, -14, 0, 90], [-14, 0, 0, 80]])
    flips = HEAD._replace(affine=result.affine).flips(result, from_ini(result))
    assert nrmse(flips, 10) == pytest.approx(result.overall.nrmse, rel=2e-3)
    refused("^b1: .* rotated by 20°", design_pulse, adjustment(HEAD, image_ori=1, image_ipr=0.349), **options)
    refused("^map_axes: .* no image_ori", design_pulse, adjustment(HEAD), **options)
    refused("^map_axes: does not apply", design_pulse, MAPS, map_axes="RAS", **SMALL)
    one = adjustment(head(slices=1), image_ori=0)
    refused("^slice_mm: ", design_pulse, one, kind="spokes", flip_angle_deg=10, pulse_ms=3)


@pytest.mark.parametrize("format", ["ini", "pulseq"])
def test_no_file_is_written_along_guessed_gradient_axes(format):
    message = "^gradient_axes: is needed.*phantom-check"
    refused(message, design_pulse, MAPS, **SMALL, format=format)
    result = design_pulse(MAPS, **SMALL, points=2)
    for each in (result, PulseResult.from_npz(content(result, "npz"))):
        refused(message, each.files, format)


def test_files_follow_the_sites_axes_channel_order_and_conjugation(site, tmp_path):
    options = {"kind": "spokes", "flip_angle_deg": 10, "pulse_ms": 3}
    plain = HEAD.design(**options)
    site(conjugate_weights=True, channel_order="8,1,2,3,4,5,6,7", gradient_axes="pli")
    result = HEAD.design(**options, gradient_axes=None)
    np.testing.assert_allclose(
        result.pulses[0].rf_volts, np.roll(plain.pulses[0].rf_volts.conj(), 1, axis=1), atol=1e-9
    )
    for written in (from_ini(result), from_pulseq(result, tmp_path)):
        played = [
            each._replace(
                volts=np.roll(each.volts.conj(), -1, axis=1), gradient_mt_m=-each.gradient_mt_m[:, [1, 0, 2]]
            )
            for each in written
        ]
        assert nrmse(HEAD.flips(result, played), 10) == pytest.approx(plain.overall.nrmse, abs=3e-4)
    for wrong in ("RAL", "RA", "xyz"):
        site(gradient_axes=wrong)
        refused("SCANSIDE_GRADIENT_AXES: must be three letters", settings, error=SetupError)


@pytest.mark.parametrize(
    ("axes", "signs", "planes_mm"),
    [
        ([0, 1, 2], [1, 1, 1], [10, 25, 40]),
        ([0, 1, 2], [1, -1, 1], [10, -25, 40]),
        ([2, 1, 0], [1, 1, 1], [40, 25, 10]),
    ],
)
def test_the_phantom_checks_dark_planes_show_a_mirrored_or_exchanged_axis(axes, signs, planes_mm):
    affine = np.diag([5.0, 5, 5, 1])
    affine[:3, 3] = -75
    ball = np.linalg.norm(np.indices((31, 31, 31)) - 15, axis=0) <= 15
    b1 = np.broadcast_to(0.02 * np.exp(1j * np.arange(4)), (*ball.shape, 4))
    result = Head(b1, ball, affine, np.zeros(ball.shape)).design(
        kind="phantom-check", flip_angle_deg=10, pulse_ms=1, gradient_axes=None
    )
    (samples,) = from_ini(result)
    played = samples._replace(gradient_mt_m=samples.gradient_mt_m[:, axes] * signs)
    image = np.zeros(ball.shape)
    image[ball] = flip_deg(played, 1e-6 * b1[ball], positions_of(ball, affine))
    for axis, plane_mm in enumerate(planes_mm):
        brightest = image.max(axis=tuple({0, 1, 2} - {axis}))[2:-2]
        assert 5 * np.flatnonzero(brightest < 0.3) - 65 == [plane_mm]
    assert 8 < image.max() <= 10


def test_every_format_holds_the_same_result(tmp_path):
    result = HEAD.design(kind="spokes", flip_angle_deg=10, pulse_ms=3)
    again = PulseResult.from_npz(content(result, "npz"))
    assert again.summary == result.summary == json.loads(content(result, "json"))
    for format in ("ini", "pulseq"):
        assert [file.chunks for file in again.files(format)] == [file.chunks for file in result.files(format)]
    stored = loadmat(io.BytesIO(content(result, "mat")))
    np.testing.assert_allclose(stored["rf_volts"][1], from_reply(result)[1].volts, atol=1e-12)
    result.save(tmp_path / "flip.nii.gz")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "flip.nii.gz").dataobj, result.flip_deg)
    refused("^output: an .ini holds one pulse, and there are 4", result.save, tmp_path / "pulse.ini")
    result.save(tmp_path / "pulses")
    assert sorted(path.name for path in (tmp_path / "pulses").iterdir())[3] == "pulse_slice003.ini"
    for format in ("pulseq", "html"):
        assert b"Local SAR was not assessed" in content(result, format)
    assert b"Local SAR was not assessed" in (tmp_path / "pulses" / "pulse_slice000.ini").read_bytes()
