import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import scanside
from scanside import samples
from scanside.cli import main

KNEE = samples.knee((32, 32, 2), tsl_ms=(0, 10, 30, 60))
HEAD = samples.head((24, 24, 2))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("knee.npz", images=KNEE.images, labels=KNEE.labels)
    np.savez("head.npz", b1=HEAD.b1, mask=HEAD.mask)
    (tmp_path / "times.txt").write_text("0\n10\n30\n60\n")


@pytest.mark.parametrize(
    "typed",
    [
        "knee.npz --tsl-ms 0,10,30,60 --uncertainty",
        "--uncertainty knee.npz --tsl-ms 0, 10, 30, 60",
        "--tsl-ms 0 10 30 60 knee.npz --uncertainty TRUE",
        "knee.npz --tsl-ms times.txt --uncertainty=yes --time-axis -1",
    ],
)
def test_options_as_people_type_them(typed, capsys):
    assert main(["t1rho", *typed.split(), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["tsl_ms"], summary["options"]["uncertainty"]) == ([0, 10, 30, 60], True)


def test_the_shim_table_and_warnings(capsys):
    result = scanside.design_shim("head.npz", mode="slice")
    assert main(["shim", "head.npz", "--mode", "slice"]) == 0
    printed = capsys.readouterr()
    assert f"{result.shims[1].baseline.cov:.3f} -> {result.shims[1].metrics.cov:.3f}" in printed.out
    assert printed.out.startswith("Read npz of 24 x 24 x 2 x 8, with mask.")
    assert printed.err.splitlines() == [f"warning: {warning}" for warning in result.warnings] != []


def test_a_text_format_goes_to_standard_output(capfdbinary):
    assert main(["shim", "head.npz", "--format", "text"]) == 0
    assert capfdbinary.readouterr().out == b"".join(scanside.design_shim("head.npz").encode("text").chunks)


def test_nothing_is_overwritten_without_force(tmp_path, capsys):
    (tmp_path / "maps.npz").write_text("precious")
    command = ["t1rho", "knee.npz", "--tsl-ms", "0,10,30,60", "-o", "maps.npz"]
    assert (main(command), (tmp_path / "maps.npz").read_text()) == (2, "precious")
    assert main([*command, "--force"]) == 0
    cartilage = np.median(np.load("maps.npz")["t1rho_ms"][KNEE.labels == 3])
    assert cartilage == pytest.approx(42, rel=0.03)
    assert f"{cartilage:.4g}" in capsys.readouterr().out


def test_not_even_force_overwrites_an_input(tmp_path, capsys):
    scan = (tmp_path / "knee.npz").read_bytes()
    assert (
        main(["t1rho", "knee.npz", "--tsl-ms", "times.txt", "-o", str(tmp_path / "knee.npz"), "--force"]) == 2
    )
    assert "is one of the inputs" in capsys.readouterr().err
    assert (tmp_path / "knee.npz").read_bytes() == scan


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("shim", "b1: is required"),
        ("shim absent.npz", "absent.npz"),
        ("shim head.npz --max-power 4 --max-power 5", "max_power: given more than once"),
        ("shim head.npz --max-power-r 4", "Did you mean --max-power"),
        ("shim head.npz -o a.txt -o a.json", "output: given more than once"),
        ("shim head.npz -o weights.xyz", "names no format"),
        ("t1rho knee.npz --tsl-ms 0,10,30,60", "Add -o PATH"),
        ("fit knee.npz", "invalid choice"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(typed, message, capsys):
    assert main(typed.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("flags", [[""], ["head.npz", "--mask", ""], ["head.npz", "-o", ""]])
def test_an_unset_shell_variable_is_not_the_working_folder(flags, capsys):
    assert main(["shim", *flags]) == 2
    assert "is empty" in capsys.readouterr().err


def test_the_process_gives_all_its_output_and_ctrl_c_ends_a_shells_loop():
    command = [sys.executable, "-m", "scanside", "shim", "head.npz", "-o", "ρ.txt"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}
    finished = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    assert finished.stdout.endswith("Saved \\u03c1.txt\n")
    interrupted = (
        "import scanside.cli as c\ndef stop(_): raise KeyboardInterrupt\nc._dispatch = stop\nc.program()"
    )
    assert subprocess.run([sys.executable, "-c", interrupted]).returncode == -signal.SIGINT


@pytest.mark.parametrize("arguments", [["--help"], ["shim", "--help"], ["t1rho", "--help"]])
def test_help_loads_no_numerical_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "scanside", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage: scanside" in finished.stdout
    assert "numpy" not in finished.stderr
