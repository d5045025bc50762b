"""Limits from a scanner's own files, over time, and for the pulse that is played."""

import re

import numpy as np
import pytest
from scipy.io import loadmat

from scanside import InputError, design_shim
from scanside.jobs.shim import SHIM
from scanside.ptx.baseline import estimate_baseline
from tests.formats.reading import refused
from tests.formats.scans import mat
from tests.shim.cases import ring_maps
from tests.shim.scanner import GAMMA_DEG_PER_S_UT, Scanner, loads, text_of, usage, written
from tests.shim.test_limits import remedy

B1, MASK = ring_maps(slices=4)
B1 = 0.02 * B1
DEFAULT = estimate_baseline(B1)
PULSE = {"b1_unit": "uT/V", "flip_angle_deg": 60, "pulse_ms": 1}


def most_of(error):
    return float(re.search(r"The most that can be is (\S+)\. ", str(error))[1])


def random_request(seed):
    random = np.random.default_rng(seed)
    b1, mask = ring_maps(seed, int(random.choice([2, 4, 8, 8])), size=int(random.integers(10, 16)), slices=4)
    b1 = 0.02 * b1 * random.uniform(0.6, 1.3, (4, 1))
    scanner = Scanner.made_up(
        estimate_baseline(b1),
        ("terra", "terra.x")[seed % 2],
        seed,
        volts=random.choice([60.0, 175.0, 400.0]),
        local_sar=random.choice([2.0, 10.0, 20.0]),
        coil=random.choice([3.0, 24.0]),
    )
    modes = [
        ({"mode": "volume"}, [1]),
        ({"mode": "slice"}, [1] * 4),
        ({"mode": "slice"}, [1] * 4),
        ({"mode": "multislice", "multiband": 2}, [2, 2]),
        ({"mode": "multislice", "multiband": 4}, [4]),
        ({"mode": "multislice", "slice_groups": "0,2,3; 1"}, [2, 1]),
    ]
    options, bands = modes[seed // 2 % len(modes)]
    integral = random.choice([1, 0.5])
    options = options | {
        "method": random.choice(["hybrid", "hybrid", "cnn", "mls"]),
        "objective": random.choice(
            ["uniform", "uniform", "cov", "efficiency", "sar-efficiency", "worst-voxel"]
        ),
        "phase_only": random.random() < 0.15,
        "b1_unit": "uT/V",
        "flip_angle_deg": random.choice([10, 45, 90]),
        "pulse_ms": random.choice([0.5, 2]),
        "pulse_integral": integral,
    }
    if random.random() < 0.7:
        options |= {"tr_ms": random.choice([20, 100]), "pulses_per_tr": int(random.choice([1, 2]))}
        options["pulse_power_integral"] = integral**1.5
        if random.random() < 0.3:
            options["max_channel_power_w"] = random.uniform(1, 10)
    for name, low, high in (("max_amplitude", 50, 150), ("max_local_sar", 3, 100), ("max_power", 1e3, 3e4)):
        if random.random() < 0.2:
            options[name] = random.uniform(low, high)
    if random.random() < 0.2:
        options["max_sar_ratio"] = random.choice([0.9, 1.5])
    return b1, mask, scanner, options, bands


@pytest.mark.parametrize("seed", range(72))
def test_no_written_shim_breaks_a_limit_of_an_option_or_a_file(seed):
    b1, mask, scanner, options, bands = random_request(seed)
    offered = {}
    while True:
        try:
            result = design_shim(b1, mask, **scanner.parts(), **options | offered)
            break
        except InputError as error:
            offer = remedy(error) or {"flip_angle_deg": most_of(error)}
            assert not offer.keys() & offered.keys(), error
            offered |= offer
    options |= offered
    for format in ("text", "pulseq", "json"):
        used, fractions = usage(written(result, format), bands, result.baseline.weights, scanner, options)
        assert max(fractions.values()) <= 1, (format, fractions)
    if "flip_angle_deg" in offered and all(shim.reached > 0.999 for shim in result.shims):
        assert max(fractions.values()) > 0.9

    overall = result.overall
    assert max(shim.volts.max() for shim in result.shims) == pytest.approx(used["max_amplitude"])
    assert max(shim.metrics.sar_ratio for shim in result.shims) == pytest.approx(used["max_sar_ratio"])
    assert max(each.value / (each.limit or np.inf) for each in result.limits) == pytest.approx(
        max(fractions.values())
    )
    if "tr_ms" in options:
        assert (overall.local_sar, overall.power) == pytest.approx((used["max_local_sar"], used["max_power"]))
        assert max(result.channel_power_w) == pytest.approx(used["max_channel_power_w"])
        assert overall.channel_power_w == pytest.approx(used["max_channel_power_w"])
    area_s = 1e-3 * options["pulse_ms"] * options["pulse_integral"]
    for shim in result.shims:
        flip_deg = GAMMA_DEG_PER_S_UT * area_s * np.abs(b1[:, :, shim.slices] @ shim.weights)
        wanted = options["flip_angle_deg"] * shim.reached
        assert flip_deg[mask[:, :, shim.slices]].mean() == pytest.approx(wanted, rel=1e-3)


def test_each_reading_of_the_matrices_is_held_until_the_site_names_its_own(site):
    scanner = Scanner.made_up(DEFAULT)
    vops = scanner.matrices[6]

    def ratios():
        result = design_shim(B1, MASK, **scanner.parts())
        each = [loads(q, result.weights).max() / loads(q, DEFAULT[None]).max() for q in (vops, vops.mT)]
        return each, result.overall.sar_ratio

    each, reported = ratios()
    assert reported == pytest.approx(max(each)) == pytest.approx(1, abs=1e-3)
    for own, setting in enumerate(("stored", "transposed")):
        site(siemens_vops=setting)
        each, reported = ratios()
        assert reported == pytest.approx(each[own]) == pytest.approx(1, abs=1e-3)
        assert each[1 - own] > 1.02


def test_local_sar_is_told_from_the_other_types_or_asked_for():
    for system in ("terra", "terra.x"):
        scanner = Scanner.made_up(DEFAULT, system)
        vops = scanner.matrices[scanner.local]
        for limits in (scanner.limits, {}):
            scanner.limits = limits
            result = design_shim(B1, MASK, **scanner.parts())
            assert result.overall.local_sar == pytest.approx(
                loads(np.vstack([vops, vops.mT]), result.weights).max()
            )
    unknown = Scanner({5: vops, 6: 2 * vops}, {5: 10, 6: 10}, 5, 175, DEFAULT)
    refused(
        r"^vop_type: .*neither Terra nor Terra.X.* 5 \(12\), 6 \(12\)",
        design_shim,
        B1,
        MASK,
        **unknown.parts(),
    )
    result = design_shim(B1, MASK, **unknown.parts(), vop_type=5, **PULSE, tr_ms=100)
    stated = {each.quantity: each for each in result.limits if each.set_by == "scanner"}
    assert stated["Matrices of type 6"].value == pytest.approx(2 * stated["Local SAR"].value)


def test_a_files_limits_hold_when_its_shim_or_vops_are_replaced_or_an_option_is_looser():
    scanner = Scanner.made_up(DEFAULT, volts=20.0)
    files = [mat(b1=B1, mask=MASK), scanner.system_file(), scanner.sar_file()]
    for more in ({}, {"baseline": 2 * DEFAULT}, {"max_amplitude": "inf"}):
        refused(r"within the scanner's limit of 20 V", design_shim, files, **PULSE, **more)
    scanner = Scanner.made_up(DEFAULT, local_sar=0.1)
    files[1:] = scanner.system_file(), scanner.sar_file()
    refused(r"limit of 0.1 W/kg", design_shim, files, vops=1e-9 * scanner.matrices[15], **PULSE, tr_ms=50)


def test_the_default_sar_ratio_gives_way_to_real_limits_only():
    caps = 0.4 * np.eye(8)[:, None] * np.eye(8)[:, :, None]
    scanner = Scanner({6: caps}, {6: 20}, 6, 175, DEFAULT)
    free = design_shim(B1, MASK, baseline=DEFAULT, **PULSE)
    untimed = design_shim(B1, MASK, **scanner.parts(), **PULSE)
    assert untimed.options.max_sar_ratio == 1
    assert untimed.overall.cov > 1.03 * free.overall.cov
    timed = PULSE | {"tr_ms": 500}
    assert design_shim(B1, MASK, **scanner.parts(), **timed).overall.cov == pytest.approx(
        free.overall.cov, 1e-3
    )
    assert design_shim(B1, MASK, **scanner.parts(), **timed, max_sar_ratio=1).overall.sar_ratio <= 1
    assert design_shim(B1, MASK, vops=caps, baseline=DEFAULT, **timed).overall.sar_ratio <= 1
    assert (
        design_shim(B1, MASK, vops=caps, baseline=DEFAULT, **timed, max_local_sar=20).overall.sar_ratio > 1.1
    )


@pytest.mark.parametrize("system", ["terra", "terra.x"])
def test_without_a_tr_the_reply_gives_the_shortest_that_the_scanners_limits_allow(system):
    scanner = Scanner.made_up(DEFAULT, system, local_sar=2.0)
    result = design_shim(B1, MASK, **scanner.parts(), **PULSE, mode="multislice")
    timed = PULSE | {"tr_ms": result.shortest_tr_ms}
    _, fractions = usage(result.weights, [2, 2], result.baseline.weights, scanner, timed)
    assert max(fractions[kind] for kind in scanner.limits) == pytest.approx(1)
    stated = float(re.search(r"hold at a TR of (\S+) ms", text_of(result, "text"))[1])
    assert 1 <= stated / result.shortest_tr_ms < 1.01
    assert design_shim(B1, MASK, **scanner.parts()).shortest_tr_ms is None


def test_a_weak_slice_may_take_more_than_an_equal_share_of_the_tr():
    b1 = B1 * np.array([[0.6], [1], [1], [1]])
    request = PULSE | {"mode": "slice", "tr_ms": 100, "max_power_ratio": "inf", "baseline": DEFAULT}
    least = design_shim(b1, MASK, **request, objective="efficiency")
    assert least.shims[0].metrics.power > 0.4 * least.overall.power
    covs = []
    for factor in (1.02, 1.2, 10):
        result = design_shim(b1, MASK, **request, max_power=factor * least.overall.power)
        assert [shim.reached for shim in result.shims] == pytest.approx([1] * 4)
        assert factor == 10 or result.overall.power > 0.99 * factor * least.overall.power
        covs.append(result.overall.cov)
    assert covs[0] > covs[1] > covs[2]
    with pytest.raises(InputError, match=r"in slices 0 to 3 within max_power\. .*lengthen tr_ms") as caught:
        design_shim(b1, MASK, **request, max_power=least.overall.power / 4)
    assert most_of(caught.value) == pytest.approx(30, rel=2e-3)


def test_the_bands_of_a_pulse_add_up_to_its_peak():
    request = PULSE | {"mode": "multislice", "multiband": 4, "baseline": DEFAULT}
    shim = design_shim(B1, MASK, **request).shims[0]
    time = np.linspace(-1, 1, 201)[:, None]
    played = shim.weights * np.exp(2j * np.pi * time * np.arange(4)).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(shim.volts, np.abs(played).max(axis=0))
    assert shim.metrics.power == pytest.approx(np.square(np.abs(played[1:])).mean(axis=0).sum())
    held = design_shim(B1, MASK, **request, max_amplitude=0.5 * shim.volts.max()).shims[0]
    assert 4 * np.abs(held.weights).max() == pytest.approx(0.5 * shim.volts.max(), rel=1e-3)


def test_supplied_weights_are_lowered_until_their_sum_holds():
    scanner = Scanner.made_up(DEFAULT, local_sar=1.0)
    options = PULSE | {"mode": "slice", "tr_ms": 20}
    result = design_shim(B1, MASK, **scanner.parts(), weights=DEFAULT, **options)
    assert max(
        usage(result.weights, [1] * 4, result.baseline.weights, scanner, options)[1].values()
    ) == pytest.approx(1)
    assert any("under the target" in warning for warning in result.warnings)


def test_every_table_shows_volts_the_most_loaded_channel_and_the_limits(site):
    site(channel_order="8,1,2,3,4,5,6,7")
    scanner = Scanner.made_up(np.roll(DEFAULT, 1))
    result = design_shim(B1, MASK, **scanner.parts(), **PULSE, tr_ms=100, vop_convention="scanner")
    volts = np.abs(result.weights[0])
    np.testing.assert_allclose(result.channel_power_w, volts**2 / 50 / 100)
    loaded = f"ch {volts.argmax() + 1}, {(volts.max() / np.abs(result.baseline.weights).max()) ** 2:.2f}x"
    for text in (
        SHIM.describe(result.summary),
        *(text_of(result, name) for name in ("text", "pulseq", "html")),
    ):
        assert loaded in text and "175 V" in text and "20 W/kg" in text and "Mean W per channel" in text
        shown = np.array(re.findall(r"(?<![\d.])\d+\.\d+", text), float)
        assert all(np.abs(shown - each).min() < 0.3 for each in volts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tr_ms": 10}, "pulse_ms: is needed to average"),
        ({"tr_ms": 10, "pulse_ms": 1}, "tr_ms: needs the drive in volts"),
        ({"pulses_per_tr": 2}, "tr_ms: is needed for pulses_per_tr"),
        ({"max_channel_power_w": 2}, "tr_ms: is needed for max_channel_power_w"),
        (PULSE | {"pulse_power_integral": 0.5}, "tr_ms: is needed for pulse_power_integral"),
        (PULSE | {"tr_ms": 3, "mode": "slice"}, "tr_ms: is 3, but its 4 pulses last 4 ms"),
        (PULSE | {"tr_ms": 9, "pulse_power_integral": 0.5}, "pulse_power_integral: is under the square"),
        (PULSE | {"tr_ms": 9, "max_channel_power_w": "1, 2"}, "max_channel_power_w: has 2 values"),
        ({"baseline": mat(txScaleFactor=DEFAULT, UCoilLimit=np.nan)}, "baseline: .* UCoilLimit"),
        ({"baseline": mat(txScaleFactor=DEFAULT, UCoilLimit=[1, 2])}, "baseline: .* UCoilLimit"),
        (
            {"vops": mat(ZZ=np.eye(8), ZZtype=6, VOPTypeLimitID=[6, 8], VOPTypeLimit=9)},
            "vops: .* valid limit",
        ),
    ],
)
def test_timing_and_limit_files_that_make_no_sense_are_refused(options, message):
    refused(f"^{message}", design_shim, B1, MASK, **options)


def test_the_phantoms_own_volt_limit_holds(measured):
    files = sorted((measured / "b1" / "siemens-adj-phantom").glob("*.mat"))
    request = {"pulse_ms": 0.3}
    with pytest.raises(InputError, match=r"^flip_angle_deg: 180 .* the scanner's limit of 175 V") as caught:
        design_shim(files, flip_angle_deg=180, **request)
    shim = design_shim(files, flip_angle_deg=most_of(caught.value), **request).shims[0]
    assert 174 < shim.volts.max() <= 175
    assert shim.reached == pytest.approx(1)


def test_the_spine_coils_sar_holds_under_both_readings(measured):
    folder = measured / "b1" / "spine-coil"
    stored = loadmat(folder / "SarDataUser.mat")
    vops = np.moveaxis(stored["ZZ"][..., stored["ZZtype"].ravel() == 6], -1, 0)
    for mode in ("volume", "slice"):
        result = design_shim(
            folder / "axial_uncombined.nii.gz",
            folder / "axial_mask.nii.gz",
            vops=folder / "SarDataUser.mat",
            mode=mode,
        )
        for read in (vops, vops.mT):
            assert (
                loads(read, written(result, "text")).max() <= loads(read, result.baseline.weights[None]).max()
            )
