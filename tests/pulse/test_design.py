import itertools
import math
import re

import numpy as np
import pytest

from scanside import InputError, LimitError, design_pulse, design_shim
from scanside.errors import StoppedError
from scanside.ptx.baseline import estimate_baseline
from scanside.pulse.design import design
from scanside.pulse.options import PulseOptions
from scanside.runtime.pool import Pool
from scanside.runtime.run import Run
from scanside.samples import head as sample_head
from tests.formats.reading import refused
from tests.formats.scans import mat, npz
from tests.pulse.bloch import GAMMA, from_ini, from_pulseq, from_reply, magnetisation
from tests.pulse.cases import Head, head, nrmse
from tests.shim.scanner import Scanner, loads

HEAD = head()
SMALL = {"flip_angle_deg": 10, "pulse_ms": 1}
SPOKES = {"kind": "spokes", "flip_angle_deg": 10, "pulse_ms": 3}


@pytest.mark.parametrize("oblique", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        SMALL,
        {"flip_angle_deg": 90, "pulse_ms": 2, "points": 3},
        {"flip_angle_deg": 180, "pulse_ms": 4},
        SPOKES | {"slice_mm": 5},
        SPOKES | {"flip_angle_deg": 90, "points": 3, "time_bandwidth": 4},
    ],
)
def test_the_reply_and_each_file_give_the_predicted_flip_angles(options, oblique, tmp_path):
    subject = head(oblique=oblique)
    result, target = subject.design(**options), options["flip_angle_deg"]
    flips = subject.flips(result, from_reply(result))
    for pulse, own in zip(result.pulses, flips, strict=True):
        measured = nrmse([own], target), own.std() / own.mean(), own.mean()
        assert (pulse.metrics.nrmse, pulse.metrics.cov, pulse.metrics.mean_flip_deg) == pytest.approx(
            measured, rel=2e-3
        )
        np.testing.assert_allclose(
            result.flip_deg[..., pulse.slices][subject.mask[..., pulse.slices]], own, atol=1e-3 * target
        )
        on = np.flatnonzero(pulse.rf_volts.any(axis=1))
        assert (on[-1] - on[0] + 1) * pulse.raster_us == 1000 * options["pulse_ms"]
    assert result.overall.nrmse == pytest.approx(nrmse(flips, target), rel=2e-3)
    assert result.overall.nrmse < 0.75 * np.mean([pulse.static_nrmse for pulse in result.pulses])
    for written in (from_ini(result), from_pulseq(result, tmp_path)):
        np.testing.assert_allclose(
            np.concatenate(subject.flips(result, written)), np.concatenate(flips), atol=4e-3 * target
        )


def random_request(seed):
    random = np.random.default_rng(seed)
    subject = head(seed, int(random.choice([2, 4, 8])), 10, 2, random.random() < 0.5, random.choice([0, 300]))
    limits = {
        "volts": random.choice([50.0, 175]),
        "local_sar": random.choice([3.0, 20]),
        "coil": random.choice([3.0, 24]),
    }
    scanner = Scanner.made_up(
        estimate_baseline(subject.b1), ("terra", "terra.x")[seed // 2 % 2], seed, **limits
    )
    options = {
        "kind": ("kt-points", "spokes")[seed % 2],
        "points": int(random.integers(1, 5)),
        "flip_angle_deg": random.choice([5, 45, 180]),
        "pulse_ms": random.choice([2.87, 3.5, 4]),
        "max_power_ratio": random.choice([1, 2, 4, math.inf]),
        "max_gradient_mt_m": random.choice([25, 40]),
        "max_slew_t_m_s": random.choice([100, 200]),
    }
    if random.random() < 0.6:
        options |= {"tr_ms": random.choice([30, 200]), "pulses_per_tr": int(random.choice([1, 2]))}
        options |= {"max_channel_power_w": random.uniform(1, 10)} if random.random() < 0.4 else {}
    for name, low, high in (("max_amplitude", 30, 150), ("max_local_sar", 3, 100), ("max_power", 1e3, 3e4)):
        if random.random() < 0.25:
            options[name] = random.uniform(low, high)
    return subject, scanner, options | ({"channels_off": 2} if seed % 7 == 0 else {})


def as_one_sub_pulse(subject, pulse, weights, options):
    """The weights as one sub-pulse of the whole length, at the target's mean small-tip flip."""
    count = round(100 * options["pulse_ms"])
    time = (np.arange(count) + 0.5) / count - 0.5
    shape = (
        np.sinc(2 * time) * (0.54 + 0.46 * np.cos(2 * np.pi * time))
        if options["kind"] == "spokes"
        else time * 0 + 1
    )
    field = np.abs(subject.b1[:, :, pulse.slices] @ weights)[subject.mask[:, :, pulse.slices]].mean()
    return (
        np.outer(shape, weights)
        * np.radians(options["flip_angle_deg"])
        / (GAMMA * 1e-11 * field * shape.sum())
    )


@pytest.mark.parametrize("seed", range(28))
def test_no_written_pulse_breaks_a_limit_or_is_worse_than_the_static_shim(seed, tmp_path):
    subject, scanner, options = random_request(seed)
    offered = {}
    while True:
        try:
            result = subject.design(**scanner.parts(), **options | offered)
            break
        except InputError as error:
            most = re.findall(r"^(flip_angle_deg): .* can be is (\S+)\. ", str(error))
            offer = {
                name: float(value)
                for name, value in most or re.findall(r"(max_\w+) to ([\d.e+-]*\d)", str(error))
            }
            assert offer and not offer.keys() & offered.keys(), error
            offered |= offer
    options |= offered
    most = {"max_sar_ratio": math.inf if "tr_ms" in options else 1} | options
    vops, each_channel = scanner.matrices[scanner.local], np.eye(len(scanner.default_shim))
    by_option = {"max_power": each_channel[None], "max_local_sar": np.vstack([vops, vops.mT])}
    by_option["max_channel_power_w"] = each_channel[:, None] * each_channel[:, :, None] / 50
    for written in (from_reply(result), from_ini(result), from_pulseq(result, tmp_path)):
        for pulse, (volts, gradient, dwell_s, _) in zip(result.pulses, written, strict=True):
            assert np.abs(volts).max() <= min(scanner.volts, most.get("max_amplitude", math.inf))
            assert np.abs(gradient).max() <= most["max_gradient_mt_m"]
            assert (
                np.abs(np.diff(gradient, axis=0, prepend=0, append=0)).max() <= most["max_slew_t_m_s"] / 100
            )
            baseline = as_one_sub_pulse(subject, pulse, scanner.default_shim, options)
            for option, matrices in (
                ("max_power_ratio", each_channel[None]),
                ("max_sar_ratio", vops),
                ("max_sar_ratio", vops.mT),
            ):
                ours, theirs = (loads(matrices, each).sum(axis=0).max() for each in (volts, baseline))
                assert ours * dwell_s <= most[option] * theirs * 1e-5
                if option == "max_power_ratio":
                    assert ours * dwell_s / (theirs * 1e-5) == pytest.approx(
                        pulse.metrics.power_ratio, rel=1e-4
                    )
            assert "channels_off" not in options or np.abs(volts[:, 1]).max() < 1e-12
        if "tr_ms" in options:
            limited = [(matrices, most.get(option, math.inf)) for option, matrices in by_option.items()]
            limited += [
                (np.vstack([q := scanner.matrices[kind], q.mT]), limit)
                for kind, limit in scanner.limits.items()
            ]
            for matrices, limit in limited:
                energy = sum(loads(matrices, each.volts).sum(axis=0) * each.dwell_s for each in written).max()
                assert options["pulses_per_tr"] * energy / (1e-3 * options["tr_ms"]) <= limit
    assert all(each.value <= (each.limit or math.inf) for each in result.limits)
    assert all(pulse.metrics.nrmse <= pulse.static_nrmse + 1e-4 for pulse in result.pulses)
    assert result.overall.nrmse == pytest.approx(
        nrmse(subject.flips(result, from_reply(result)), options["flip_angle_deg"]), 2e-3, 1e-5
    )


def test_the_static_figure_is_that_of_the_shim_job():
    subject, shared = head(b0_hz=0), SMALL | {"max_power_ratio": 2}
    shim = design_shim(subject.b1, subject.mask, b1_unit="uT/V", objective="cov", **shared)
    result = subject.design(**shared, points=1)
    assert result.pulses[0].static_nrmse == pytest.approx(shim.overall.cov, rel=1e-3)
    assert result.overall.cov == pytest.approx(shim.overall.cov, rel=5e-3)
    assert result.overall_baseline.cov == pytest.approx(shim.overall_baseline.cov, rel=1e-3)


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        (SPOKES | {"slice_mm": 6}, SPOKES | {"slice_mm": 1.5}),
        (SPOKES | {"slice_mm": 6}, SPOKES | {"slice_mm": 6, "pulse_ms": 1}),
        (SMALL, SMALL | {"pulse_ms": 3}),
        (SMALL, SMALL | {"pulse_ms": 2, "points": 8}),
    ],
)
def test_long_gaps_and_more_points_do_not_lose_the_good_minimum(usual, other):
    sample = sample_head((32, 32, 4))
    subject = Head(1e-3 * sample.b1, sample.mask, sample.affine, 0 * sample.b0_hz)
    assert subject.design(**other).overall.nrmse < 1.5 * subject.design(**usual).overall.nrmse < 0.04


def test_where_gaps_only_cost_energy_the_static_shim_is_given():
    subject = HEAD._replace(
        b1=np.broadcast_to(0.02 * np.exp(1j * np.arange(8)), HEAD.b1.shape), b0_hz=0 * HEAD.b0_hz
    )
    result = subject.design(**SMALL, max_power_ratio=1.001)
    assert (result.pulses[0].points, result.overall.nrmse) == pytest.approx((1, 0), abs=1e-3)
    assert any("no pulse of 5 points beat the static shim" in warning for warning in result.warnings)


def test_a_design_that_knows_b0_beats_one_that_does_not():
    subject, options = head(b0_hz=250), {"flip_angle_deg": 10, "pulse_ms": 3}
    blind = design_pulse(
        npz(b1=subject.b1, mask=subject.mask, affine=subject.affine), b1_unit="uT/V", **options
    )
    assert any("no B0 map" in warning for warning in blind.warnings)
    assert subject.design(**options).overall.nrmse < 0.5 * nrmse(subject.flips(blind, from_reply(blind)), 10)


@pytest.mark.parametrize(
    ("points", "time_bandwidth", "oblique"), [(1, 2, False), (2, 2, True), (3, 4, False)]
)
def test_spokes_select_a_clean_refocused_slice_of_the_width_asked_for(points, time_bandwidth, oblique):
    subject = head(oblique=oblique, b0_hz=0)
    result = subject.design(**SPOKES, points=points, time_bandwidth=time_bandwidth, slice_mm=6)
    normal, across_mm = subject.affine[:3, 2] / 12, np.linspace(-18, 18, 145)
    positions = subject.affine[:3] @ (5, 8, 2, 1) + across_mm[:, None] * normal
    signal = magnetisation(from_ini(result)[2], np.tile(1e-6 * subject.b1[5, 8, 2], (145, 1)), positions)[0]
    profile = np.abs(signal) / np.abs(signal[72])
    assert (profile > 0.5).sum() * 0.25 == pytest.approx(6, abs=0.3)
    assert profile[np.abs(across_mm) > 7].max() < 0.02
    assert abs(signal.sum()) > 0.98 * np.abs(signal).sum()


def test_the_cost_of_a_gradient_delay_is_that_of_a_simulated_one():
    result = HEAD.design(**SPOKES, slice_mm=3)
    delayed = []
    for samples in from_ini(result):
        steps = round(1e-6 * result.delay_us / samples.dwell_s)
        shifts = [np.roll(samples.gradient_mt_m, sign * steps, axis=0) for sign in (1, -1)]
        delayed.append([samples._replace(gradient_mt_m=each) for each in shifts])
    late, early = (HEAD.flips(result, each) for each in zip(*delayed, strict=True))
    for pulse, *flips in zip(result.pulses, late, early, strict=True):
        assert pulse.delayed_nrmse == pytest.approx(max(nrmse([each], 10) for each in flips), rel=0.03)
    assert any("gradient delay of 2 µs would spoil" in warning for warning in result.warnings)


@pytest.mark.parametrize("options", [SMALL, SPOKES])
def test_the_grids_orientation_changes_no_figure(options):
    expected = HEAD.design(**options).overall.nrmse
    for x, z, axes in itertools.product((1, -1), (1, -1), ((0, 1), (1, 0))):
        b1, mask, b0_hz = (
            np.moveaxis(each[::x, :, ::z], (0, 1), axes) for each in (HEAD.b1, HEAD.mask, HEAD.b0_hz)
        )
        flip = np.diag([x, 1, z, 1.0])
        flip[:3, 3] = (x < 0) * 13, 0, (z < 0) * 3
        turned = HEAD._replace(b1=b1, mask=mask, b0_hz=b0_hz, affine=(HEAD.affine @ flip)[:, [*axes, 2, 3]])
        assert turned.design(**options).overall.nrmse == pytest.approx(expected, rel=5e-3)


def test_a_target_map_and_voxel_weights_are_followed():
    pattern = 1 + np.indices(HEAD.mask.shape)[0] / 14
    weights = np.where(np.indices(HEAD.mask.shape)[2] == 0, 1e-9, 1)
    result, kept = HEAD.design(**SMALL, target_map=pattern, voxel_weights=weights), HEAD.mask & (weights == 1)
    error = result.flip_deg[kept] / 10 - pattern[kept] / pattern[kept].mean()
    assert result.overall.nrmse == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-3)
    assert result.overall.nrmse < 0.4 * np.std(pattern[kept] / pattern[kept].mean())


def test_threads_change_no_bit_and_a_cancelled_design_stops():
    def designed(run):
        arrays = {"mask": HEAD.mask, "b0_hz": HEAD.b0_hz, "affine": HEAD.affine, "tesla_per_unit": 1e-6}
        return design(HEAD.b1, PulseOptions(**SMALL), run, **arrays).pulses[0].rf_volts

    np.testing.assert_array_equal(designed(Run(pool=Pool(1))), designed(Run(pool=Pool(3))))
    run = Run(progress=lambda stage, *_: stage == "solve" and run.cancelled.set())
    with pytest.raises(StoppedError):
        designed(run)


def test_the_lower_of_a_files_and_an_options_gradient_limit_holds():
    system = mat(txScaleFactor=estimate_baseline(HEAD.b1), gmax=80, smax=60)
    for options, limits in (({}, [80, 60]), ({"max_gradient_mt_m": 20, "max_slew_t_m_s": 200}, [20, 60])):
        result = HEAD.design(**SPOKES, baseline=system, **options)
        assert [each.limit for each in result.limits[-2:]] == limits
        assert np.abs(np.diff(result.pulses[0].gradient_mt_m, axis=0)).max() == pytest.approx(0.6, rel=0.05)
    assert [each.limit for each in HEAD.design(**SMALL).limits[-2:]] == [40, 150]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pulse_ms": 1}, "flip_angle_deg: is missing"),
        ({"flip_angle_deg": 8}, "pulse_ms: is missing"),
        (SMALL | {"flip_angle_deg": 181}, "flip_angle_deg: "),
        (SMALL | {"pulse_ms": 21}, "pulse_ms: "),
        (SMALL | {"points": 17}, "points: "),
        (SMALL | {"pulse_ms": 0.05}, "pulse_ms: 0.05 ms is too short for 5"),
        (SPOKES | {"slice_mm": 0.2}, "pulse_ms: 3 ms is too short .* widen slice_mm"),
        (SMALL | {"slice_mm": 3}, "slice_mm: has no effect"),
        (SMALL | {"max_amplitude": 1}, "flip_angle_deg: 10 cannot be reached"),
        (SPOKES | {"tr_ms": 10}, "tr_ms: is 10, but its 4 pulses last 12 ms"),
        (SMALL | {"weights": np.ones(8)}, "'weights': unknown option"),
    ],
)
def test_a_request_that_cannot_be_met_names_its_fault(options, message):
    refused(f"^{message}", HEAD.design, **options)


def test_too_many_weights_are_refused_from_the_headers():
    refused("^points: 9 on 32 channels", head(channels=32).design, **SMALL, points=9, error=LimitError)


def test_only_the_slices_that_no_spokes_improve_get_their_static_shim():
    subject = head(b0_hz=0.0)
    subject.b1[:, :, 1] = 0.02 * subject.b1[7, 7, 1] / np.abs(subject.b1[7, 7, 1])
    result = subject.design(kind="spokes", flip_angle_deg=10, pulse_ms=3, max_power_ratio=1.02)
    assert [pulse.points for pulse in result.pulses] == [2, 1, 2, 2]
    for pulse, flips in zip(result.pulses, subject.flips(result, from_reply(result)), strict=True):
        assert nrmse([flips], 10) == pytest.approx(pulse.metrics.nrmse, abs=2e-4)
        assert pulse.metrics.power_ratio <= 1.02
