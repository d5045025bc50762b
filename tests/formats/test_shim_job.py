"""The shim job's parts, conventions and outputs."""

import gzip
import io
import json

import nibabel
import numpy as np
import pytest

from scanside import InputError, design_shim
from scanside.formats.files.incoming import Upload
from scanside.formats.parts.request_files import RequestFiles
from scanside.formats.shim.sar import read_vops
from scanside.formats.shim.weights_text import parse_weights
from scanside.jobs.shim import SHIM
from tests.formats.reading import b1_input, refused
from tests.formats.scans import coil, mat, npz, sar_matrices, zipped

B1, MASK, VOPS = coil(), np.ones((12, 10, 3), bool), sar_matrices(6)
BASELINE = np.exp(-1j * np.array([0.1, 1.5, 3.0, 4.9])) * [1, 0.9, 1.1, 1]


def text_of(result, format):
    return b"".join(result.encode(format).chunks).decode()


def sar(weights, vops=VOPS):
    return np.einsum("...i,nij,...j->...n", weights.conj(), vops, weights).real.max(axis=-1)


def vops_read(source, axis=None, types=None):
    return read_vops(
        RequestFiles({"b1": [B1], "vops": [source]}, SHIM.parts, None), 4, axis, types
    ).array.load()


def test_vops_are_turned_but_never_transposed():
    for vops in (VOPS, VOPS[:4]):
        for layout in (vops, np.moveaxis(vops, 0, -1)):
            np.testing.assert_array_equal(vops_read(mat(Q=layout, limit=10)), vops)
    np.testing.assert_array_equal(vops_read(VOPS[0]), VOPS[:1])
    refused("vop_axis", vops_read, almost_symmetric())
    np.testing.assert_array_equal(
        vops_read(almost_symmetric(), "last"), np.moveaxis(almost_symmetric(), -1, 0)
    )
    refused("maps have 4 channels", vops_read, sar_matrices(6, 5))


def almost_symmetric():
    values = np.ones((4, 4, 4))
    values[0, 1, 2] += 1e-6
    return values


def siemens_exports():
    rows, columns, slices, channels = B1.shape
    body = np.ones(MASK.shape)
    body[0] = 0
    adjustment = {
        "S": B1.transpose(0, 1, 3, 2).reshape(rows * columns, channels, slices, order="F"),
        "W": body,
        "R": np.ones(MASK.shape),
        **{f"values_{axis}": 4.0 * np.arange(size) for axis, size in zip("mns", MASK.shape, strict=True)},
    }
    matrices = np.moveaxis(np.concatenate([np.eye(4)[None], VOPS]), 0, -1)
    files = {
        "AdjDataUser.mat": mat(Adj=adjustment),
        "SarDataUser.mat": mat(ZZ=matrices, ZZtype=[8] + [6] * 6, CF=2.0),
        "SysDataUser.mat": mat(txScaleFactor=BASELINE[:, None], GVF=np.ones((4, 1), complex)),
    }
    return [Upload(name, file.content) for name, file in files.items()], body


def test_siemens_exports_give_maps_mask_vops_and_baseline(site):
    site(siemens_vops="stored")
    (adjustment, limits, system), body = siemens_exports()
    np.testing.assert_array_equal(b1_input(adjustment).values, B1)
    np.testing.assert_array_equal(vops_read(limits), VOPS)
    refused(r"lacks matrices of type 5.* 6 \(6\), 8 \(1\)", vops_read, limits, types=[5])
    expected = design_shim(B1, body, vops=VOPS, baseline=BASELINE).weights
    together = design_shim(zipped([adjustment, limits, system]))
    np.testing.assert_allclose(together.weights, expected, atol=1e-6)
    np.testing.assert_allclose(
        design_shim(adjustment, vops=limits, baseline=system).weights, expected, atol=1e-6
    )
    assert (together.baseline.estimated, together.input.unit) == (False, "uT/V")


def test_a_site_convention_does_not_weaken_the_scanners_own_default_shim(site):
    files, body = siemens_exports()
    b1 = np.abs(B1) * BASELINE.conj()
    plain = design_shim(b1, body, baseline=files[2])
    site(conjugate_weights=True)
    for stored in (BASELINE, BASELINE.conj()):
        result = design_shim(b1, body, baseline=mat(txScaleFactor=stored[:, None]))
        np.testing.assert_allclose(result.weights, plain.weights.conj())
        assert ("used as written" in result.warnings[0]) == (stored is BASELINE)
    typed = design_shim(b1, body, baseline=BASELINE)
    np.testing.assert_allclose(typed.baseline.weights, BASELINE)
    assert "SCANSIDE_CONJUGATE_WEIGHTS" in typed.warnings[0]


def test_weights_inside_the_maps_file_do_not_turn_a_design_into_an_assessment():
    file = npz(b1=B1, mask=MASK, weights=BASELINE, VOP=VOPS)
    result = design_shim(file)
    assert (result.method, result.input.vops) == ("hybrid", 6)
    assert design_shim(file, variables="weights=weights").method == "supplied"


@pytest.mark.parametrize("format", ["text", "pulseq"])
def test_written_weights_keep_their_scale_and_their_limits(format):
    result = design_shim(B1, MASK, vops=VOPS, baseline=BASELINE, mode="slice", max_power_ratio=1.02)
    text = text_of(result, format)
    scale = float(text.split("# scale: ")[1].split()[0])
    rows = np.loadtxt(io.StringIO(text), comments=["#", "extension"])
    if format == "pulseq":
        np.testing.assert_array_equal(rows[:, :2], [[1, 4], [2, 4], [3, 4]])
    pairs = rows[:, -8:]
    driven = (
        scale
        * pairs[:, ::2]
        * np.exp(1j * (pairs[:, 1::2] if format == "pulseq" else np.radians(pairs[:, 1::2])))
    )
    np.testing.assert_allclose(driven, result.weights, atol=5e-3)
    assert sar(driven).max() <= sar(BASELINE)
    assert np.square(np.abs(driven)).sum(axis=1).max() <= 1.02 * np.square(np.abs(BASELINE)).sum()


def test_rounding_up_a_capped_channel_does_not_lower_the_whole_shim():
    for cap in np.linspace(0.004, 0.008, 9):
        result = design_shim(B1, MASK, baseline=BASELINE, target=0.3, max_amplitude=[9, 9, 9, cap])
        text = text_of(result, "text")
        (driven,) = parse_weights(text)
        reached = np.abs(B1 @ driven).mean() / result.target
        assert abs(driven[3]) <= cap
        assert reached > 0.99
        assert float(text.split("reaches ")[1].split()[0]) == pytest.approx(reached, abs=2e-3)


def test_every_set_of_weights_in_a_result_reads_as_complex():
    result = design_shim(B1, MASK, baseline=200 * BASELINE, tradeoff="power", tradeoff_points=2)
    np.testing.assert_allclose(result.baseline.weights, 200 * BASELINE)
    shim = result.tradeoff.points[0].shims[0]
    assert np.abs(B1 @ shim.weights).mean() == pytest.approx(shim.metrics.mean_field)


def test_only_full_vops_count_as_local_sar():
    for vops, assessed in ((None, False), (VOPS * np.eye(4), False), (VOPS, True)):
        result = design_shim(B1, MASK, vops=vops)
        assert result.local_sar_assessed is assessed
        assert ("VOP ratio" in SHIM.describe(result.summary)) == (vops is not None and not assessed)


def test_a_drive_other_than_the_users_is_named():
    def said(**given):
        return " ".join(design_shim(B1, MASK, **given).warnings)

    assert "multiplied by 0.005 " in said(baseline=BASELINE, weights=200 * BASELINE)
    assert "multiplied" not in said(baseline=BASELINE, weights=BASELINE)
    assert "max_amplitude applied to a baseline drive of norm 1" in said(max_amplitude=150)
    assert "norm 1" not in said(max_amplitude=150, baseline=100 * BASELINE) + said(
        max_amplitude=150, target=1
    )


def test_every_output_shows_the_warnings():
    result = design_shim(B1, MASK)
    warning = next(sentence for sentence in result.warnings if "SAR" in sentence)[:25]
    for format in ("json", "text", "pulseq", "mat"):
        assert warning.encode() in b"".join(result.encode(format).chunks)
    stored = np.load(io.BytesIO(b"".join(result.encode("npz").chunks)))
    assert json.loads(str(stored["summary"]))["warnings"] == result.warnings
    np.testing.assert_allclose(stored["field"], np.abs(B1 @ stored["weights"][0]), rtol=1e-5)
    image = nibabel.Nifti1Image.from_bytes(gzip.decompress(b"".join(result.encode("nifti").chunks)))
    assert warning.encode() in image.header.extensions[0].get_content()
    np.testing.assert_array_equal(image.dataobj, result.field)


def test_a_flip_angle_gives_volts():
    pulse = {"flip_angle_deg": 30, "pulse_ms": 2, "pulse_integral": 0.25}
    refused("b1_unit", design_shim, B1, MASK, **pulse)
    shim = design_shim(B1, MASK, b1_unit="nT/V", **pulse).shims[0]
    tesla = 1e-9 * np.abs(B1 @ (shim.volts * np.exp(1j * np.radians(shim.phase_deg)))).mean()
    assert 360 * 42.577e6 * tesla * 2e-3 * 0.25 == pytest.approx(30 * shim.reached, rel=1e-3)
    assert "volts" not in design_shim(B1, MASK, b1_unit="nT/V").shims[0]


def test_a_flip_angle_out_of_reach_is_answered_with_one_that_is_not():
    request = {"b1_unit": "uT/V", "pulse_ms": 1, "max_amplitude": 0.01}
    with pytest.raises(InputError, match=r"^flip_angle_deg: 90 cannot") as caught:
        design_shim(B1, MASK, flip_angle_deg=90, **request)
    most = float(str(caught.value).split("can be is ")[1].split(". ")[0])
    shim = design_shim(B1, MASK, flip_angle_deg=most, **request).shims[0]
    assert (shim.reached, shim.volts.max()) == pytest.approx((1, 0.01), rel=1e-3)


def test_the_site_convention_applies_to_weights_in_and_out(site):
    order = [2, 0, 3, 1]
    plain = design_shim(B1, MASK, vops=VOPS, baseline=BASELINE)
    site(conjugate_weights=True, channel_order="3,1,4,2")
    baseline, scanners_vops = BASELINE[order].conj(), VOPS[:, order][:, :, order].conj()
    refused("vop_convention", design_shim, B1, MASK, vops=VOPS, baseline=baseline)
    for vops, convention in ((VOPS, "maps"), (scanners_vops, "scanner")):
        result = design_shim(B1, MASK, vops=vops, baseline=baseline, vop_convention=convention)
        np.testing.assert_allclose(result.weights, plain.weights[:, order].conj(), atol=1e-9)
        np.testing.assert_allclose(result.field, plain.field)
    assert sar(result.weights[0], scanners_vops) == pytest.approx(sar(plain.weights[0]))
    again = design_shim(B1, MASK, baseline=baseline, weights=text_of(result, "text"))
    assert again.overall.cov == pytest.approx(plain.overall.cov, abs=1e-3)
    idle = design_shim(B1, MASK, channels_off="3-4")
    np.testing.assert_array_equal(idle.weights[0] == 0, [True, False, True, False])
    assert "drive the maps' channels 3, 1, 4, 2" in idle.warnings[0]
    refused("SCANSIDE_CHANNEL_ORDER", design_shim, B1[..., :3], MASK)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"b1": np.abs(B1)}, "b1: is real"),
        ({"b1": B1[0, 0]}, "b1: has shape"),
        ({"b1": mat(VOPs=VOPS), "mask": None}, "b1: holds SAR matrices"),
        ({"b1": None}, "b1: is missing"),
        ({"b1": "no/such.npz"}, "b1: .*cannot be opened"),
        ({"b1": {"a": 1}}, "b1: is neither"),
        ({"mask": ~MASK}, "mask: "),
        ({"mask": MASK[1:]}, "mask: has shape"),
        ({"max_sar": 1}, "unknown option"),
        ({"vop_type": 6}, "vop_type: does not apply"),
        ({"series": 2}, "series: does not apply"),
        ({"slice_numbering": "reversed"}, "slice_numbering: does not apply"),
        ({"b1": np.tile(B1, (1, 1, 3, 1)), "mask": None, "mode": "multislice", "multiband": 4}, "at most 3"),
        ({"pulse_ms": 1}, "flip_angle_deg: "),
    ],
)
def test_bad_requests_name_their_fault(arguments, message):
    refused(message, design_shim, **{"b1": B1, "mask": MASK} | arguments)
