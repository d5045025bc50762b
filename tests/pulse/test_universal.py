"""One pulse for a cohort, judged on the file that is written."""

import re

import numpy as np
import pytest

from scanside_train.cli import main
from tests.pulse.bloch import flip_deg, positions_of, read_ini
from tests.pulse.cases import head, nrmse

OPTIONS = ["--flip-angle-deg", "10", "--pulse-ms", "1", "--b1-unit", "uT/V", "--gradient-axes", "RAS"]


def subject(seed):
    """One coil's head, a little moved and differently loaded."""
    random, same = np.random.default_rng(seed), head()
    affine = same.affine.copy()
    affine[:3, 3] += random.normal(0, 3, 3)
    return same._replace(b1=same.b1 * (1 + random.normal(0, 0.03, 16).view(complex)), affine=affine)


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "study"
    folder.mkdir()
    for seed in range(3):
        np.savez(folder / f"s{seed}.npz", **subject(seed)._asdict())
    return folder


def run(folder, output, *more):
    return main(["universal-pulse", "--data", str(folder), "-o", str(output), *OPTIONS, *more])


def test_the_held_out_error_is_that_of_a_pulse_made_without_the_subject(study, tmp_path, capsys):
    assert run(study, tmp_path / "three.ini", "--max-amplitude", "60") == 0
    errors = np.array(
        [row.split() for row in re.findall(r"^ *s\d +(.+)", capsys.readouterr().out, re.M)], float
    )
    assert len(errors) == 3 and (np.diff(errors) < 0).all()
    # With a third more field. A pulse that had seen it would give way, and miss by a quarter only.
    unseen = subject(3)._replace(b1=4 / 3 * subject(3).b1)
    np.savez(study / "s3.npz", **unseen._asdict())
    assert run(study, tmp_path / "four.ini", "--max-amplitude", "60") == 0
    baseline, static, universal, own = map(float, re.search(r"s3 +(.+)", capsys.readouterr().out)[1].split())
    assert own < static < baseline
    samples = read_ini((tmp_path / "three.ini").read_bytes())
    assert np.abs(samples.volts).max() <= 60
    inside = unseen.mask
    flips = flip_deg(
        samples, 1e-6 * unseen.b1[inside], positions_of(inside, unseen.affine), unseen.b0_hz[inside]
    )
    assert nrmse([flips], 10) == pytest.approx(universal, rel=0.05)


@pytest.mark.parametrize(
    ("fourth", "more", "message"),
    [
        ({"b0_hz": None}, [], "b0_hz: only one of s0 and s3"),
        ({"vops": np.eye(8)[None]}, [], "s0 and s3 have different SAR files"),
        ({"affine": None}, [], r"no position.*\(in s3\)"),
        ({}, ["--kind", "spokes"], "kind: "),
        ({}, ["--pionts", "3"], "unknown option.*points"),
    ],
)
def test_a_cohort_that_does_not_fit_together_is_refused(study, tmp_path, capsys, fourth, more, message):
    arrays = subject(3)._asdict() | fourth
    np.savez(study / "s3.npz", **{name: array for name, array in arrays.items() if array is not None})
    assert run(study, tmp_path / "pulse.ini", *more) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "pulse.ini").exists()
