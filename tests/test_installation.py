"""What a new user installs runs the demo, in a fresh environment outside the checkout."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from scanside.cli import main

ROOT = Path(__file__).parents[1]


def check_demo(printed, folder):
    rows = [line.split() for line in printed.splitlines()]
    _, before, _, after, *_ = next(row for row in rows if row[:1] == ["all"])
    assert float(after) < float(before) / 2
    cartilage = next(row for row in rows if row[:2] == ["3", "t1rho_ms"])
    assert float(cartilage[-1]) == pytest.approx(42, rel=0.01)
    for picture in ("shim.png", "t1rho.png"):
        assert len(np.unique(Image.open(folder / picture).convert("L"))) > 100


def test_the_demo_ignores_a_sites_conventions(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SCANSIDE_CHANNEL_ORDER", "2,1")
    assert main(["demo", "-o", str(tmp_path)]) == 0
    check_demo(capsys.readouterr().out, tmp_path)


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.external
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_fresh_install_runs_the_demo_without_torch(tmp_path, source):
    programs = tmp_path / "environment" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    subprocess.run([programs / "pip", "install", "--quiet", "--no-compile", source(tmp_path)], check=True)
    check_demo(
        subprocess.check_output([programs / "scanside", "demo"], cwd=tmp_path, text=True),
        tmp_path / "demo-output",
    )
    assert "torch" not in subprocess.check_output([programs / "pip", "freeze"], text=True)
    training = subprocess.run([programs / "scanside-train", "--help"], capture_output=True, text=True)
    assert (training.returncode, "`train` extra" in training.stderr) == (1, True)
