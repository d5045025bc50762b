"""`scanside-train reproduce t1rho --quick`, on a simulated stack."""

import csv
import re

import numpy as np
import pytest

from scanside.runtime.cards import read_card
from scanside.t1rho.models import TRAINED_MODELS
from scanside_train.cli import main
from scanside_train.t1rho.metrics import mnad, nrmse
from scanside_train.t1rho.reproduction.voxels import TISSUE, draw


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduction")
    # Two times are too few for the larger models, which the report must say.
    images = draw(TRAINED_MODELS["mono"], (0, 40), TISSUE, 16 * 16 * 2, seed=0).signals.T.reshape(
        16, 16, 2, 2
    )
    roi = np.zeros(images.shape[:3], bool)
    roi[4:8, 4:9, 1] = True
    np.save(folder / "stack.npy", images)
    np.save(folder / "roi.npy", roi)
    files = [
        "--stack",
        str(folder / "stack.npy"),
        "--roi",
        str(folder / "roi.npy"),
        "-o",
        str(folder / "out"),
    ]
    assert main(["reproduce", "t1rho", "--quick", "--epochs", "1", "--tsl-ms", "0,40", *files]) == 0
    return folder / "out"


def rows(output, table, **wanted):
    with (output / f"{table}.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def test_report_links_every_table_and_figure(output):
    report = (output / "report.md").read_text(encoding="utf-8")
    linked = set(re.findall(r"\]\((.+?)\)", report))
    assert linked == {path.name for path in output.iterdir() if path.suffix in (".csv", ".png")}
    assert {f"figure{number}.png" for number in (4, 5, 6, 7, 9, 10)} < linked
    assert "samples 1,000, epochs 1," in report


def test_table7_uses_the_networks_that_it_names(output):
    (nls,) = rows(output, "table7", model="mono", method="nls")
    published, shipped = rows(output, "table7", model="mono", method="dl")
    assert nls["paper's MNAD"] == "3.65"
    assert 3 < float(nls["MNAD"]) < 6
    assert float(shipped["MNAD"]) < 1.2 * float(nls["MNAD"]) < float(published["MNAD"]) / 2
    assert read_card(output / "models" / "t1rho-biexp").serves["widths"] == [512] * 7


def test_every_start_reaches_the_residual_of_least_squares(output):
    for model in TRAINED_MODELS:
        (nls,) = rows(output, "table7", model=model, method="nls")
        ends = [float(row["NRMSR"]) for row in rows(output, "iterations", model=model, cap="500")]
        assert ends == pytest.approx([float(nls["NRMSR"])] * 4, rel=0.03)


def test_study_varies_what_it_says(output):
    errors = [row["mono"] for row in rows(output, "sensitivity", figure="figure5")]
    assert len(set(errors)) == len(errors) == 15


def test_measured_comparison_keeps_to_its_region(output):
    (hybrid,) = rows(output, "measured-roi", method="hybrid standard")
    assert 15 <= int(hybrid["voxels"]) <= 20
    assert float(hybrid["MNAD"]) < 0.01
    assert {row["model"] for row in rows(output, "measured-whole")} == {"mono"}
    assert "Left out: biexp by `nls`. tsl_ms:" in (output / "report.md").read_text(encoding="utf-8")


def test_an_earlier_report_is_not_overwritten(output, capsys):
    assert main(["reproduce", "t1rho", "--quick", "-o", str(output)]) == 2
    assert "--force" in capsys.readouterr().err


def test_measures_match_their_definitions():
    assert mnad(np.array([110.0, 30, 5]), np.array([90.0, 10, 5])) == pytest.approx(20)
    assert nrmse(np.array([3.0, 5]), np.array([3.0, 4])) == pytest.approx(0.2)
