"""Pulses for the public maps, judged by an independent simulation of their files."""

import numpy as np
import pytest

from scanside import design_pulse
from tests.formats.reading import refused
from tests.measured import pulse_head
from tests.pulse.bloch import from_ini, from_reply
from tests.pulse.cases import Head, nrmse

pytestmark = pytest.mark.usefixtures("measured")


def designed(name, **options):
    """With each pulse's flip angles in one voxel of eleven, which keeps the simulation quick."""
    arrays, baseline = pulse_head(name)
    subject = Head(**arrays)
    result = subject.design(baseline=baseline, max_slew_t_m_s=200, **options)
    some = subject.mask & (np.arange(subject.mask.size).reshape(subject.mask.shape) % 11 == 0)
    flips = subject._replace(mask=some).flips(
        result, from_ini(result) if len(result.pulses) == 1 else from_reply(result)
    )
    predicted = [result.flip_deg[..., each.slices][some[..., each.slices]] for each in result.pulses]
    np.testing.assert_allclose(
        np.concatenate(flips), np.concatenate(predicted), atol=1e-3 * options["flip_angle_deg"]
    )
    assert nrmse([result.flip_deg[result.mask]], options["flip_angle_deg"]) == pytest.approx(
        result.overall.nrmse, 1e-4
    )
    return result


@pytest.mark.parametrize(
    ("name", "flip_angle_deg", "pulse_ms", "most"),
    [("head-7t", 8, 1, 0.125), ("head-7t", 180, 4, 0.115), ("head-9t4-16ch", 8, 1, 0.056)],
)
def test_five_kt_points(name, flip_angle_deg, pulse_ms, most):
    assert designed(name, flip_angle_deg=flip_angle_deg, pulse_ms=pulse_ms).overall.nrmse <= most


def test_two_spokes():
    result = designed("head-7t", kind="spokes", flip_angle_deg=8, pulse_ms=3, max_power_ratio=2)
    assert np.mean([pulse.metrics.cov for pulse in result.pulses]) <= 0.115


def test_the_phantoms_own_files_give_a_pulse_within_their_limits(measured):
    files = sorted((measured / "b1" / "siemens-adj-phantom").glob("*.mat"))
    result = design_pulse(files, flip_angle_deg=90, pulse_ms=1, tr_ms=300)
    assert [each.limit for each in result.limits if each.set_by == "scanner"] == [175, 20, 24, 80, 200]
    assert result.overall.nrmse < 0.6 * result.pulses[0].static_nrmse
    assert "b0_hz" in result.input.parts
    # Its channels lie apart along the second axis only, so the first runs along the bore.
    assert np.abs(result.affine[:3, 0]).argmax() == 2


def test_maps_whose_slices_may_run_either_way_are_refused(measured):
    files = sorted((measured / "b1" / "spine-coil").glob("axial_TB1TFL.*"))
    options = {"flip_angle_deg": 8, "pulse_ms": 1, "points": 2}
    refused("^slice_numbering: .* mirrors a pulse", design_pulse, files, **options)
    one, other = (design_pulse(files, **options, slice_numbering=each) for each in ("default", "reversed"))
    np.testing.assert_allclose(one.affine[:3, 2], -other.affine[:3, 2])
