import io
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from scipy.io import loadmat, savemat

import scanside
from tests.console.scenes import HEAD, KNEE, content

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(guarded, tmp_path):
    def run_program(program, *arguments):
        if shutil.which(program) is None:
            pytest.skip(f"there is no {program} on PATH")
        environment = os.environ | {"SCANSIDE_API_KEY": guarded.key}
        command = [program, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )

    return run_program


def test_python(run, guarded, tmp_path):
    ended = run(sys.executable, EXAMPLES / "with_python.py", guarded.url)
    assert ended.returncode == 0, ended.stderr
    errors = np.array(re.findall(r"(\S+) -> (\S+)", ended.stdout), float)
    assert errors == pytest.approx(np.array([[0.5, 0.12], [0.5, 0.02]]), abs=0.01)
    medians_ms = [float(text) for text in re.findall(r"Region \d: (\S+)", ended.stdout)]
    assert medians_ms == pytest.approx([30, 80, 42, 62, 160], rel=0.02)
    assert {path.name for path in tmp_path.iterdir()} == {"shim.txt", "shim.png", "pulse.seq", "t1rho.html"}


@pytest.mark.external
def test_curl(run, guarded, tmp_path):
    np.save(tmp_path / "head, 7 T;.npy", HEAD.b1)
    np.save(tmp_path / "knee.npy", KNEE.images)
    command = ["bash", EXAMPLES / "with_curl.sh", guarded.url, "head, 7 T;.npy", "knee.npy"]
    refused = run(*command, "1,2")
    assert (refused.returncode, list(tmp_path.glob("t1rho*"))) == (1, [])
    assert "tsl_ms: " in refused.stderr

    assert run(*command, ",".join(map(str, KNEE.tsl_ms))).returncode == 0
    assert (tmp_path / "shim.txt").read_bytes() == content(
        scanside.design_shim(HEAD.b1, mode="slice"), "text"
    )
    archive = zipfile.ZipFile(io.BytesIO((tmp_path / "t1rho.zip").read_bytes()))
    t1rho_ms = nibabel.load(archive.extract(archive.namelist()[0], tmp_path)).get_fdata()
    np.testing.assert_array_equal(t1rho_ms, scanside.fit_t1rho(KNEE.images, KNEE.tsl_ms).t1rho_ms)


@pytest.mark.external
def test_octave(run, guarded, tmp_path):
    savemat(
        tmp_path / "scans.mat",
        {
            "b1": HEAD.b1,
            "mask": HEAD.mask,
            "affine": HEAD.affine,
            "images": KNEE.images,
            "times": KNEE.tsl_ms,
        },
    )
    script = f"""
        addpath('{EXAMPLES}'); load scans.mat; url = '{guarded.url}';
        shim = scanside(url, 'shim', struct('b1', b1, 'mask', mask), 'mode', 'slice', 'max_power_ratio', 1.5);
        maps = scanside(url, 't1rho', struct('images', images), 'tsl_ms', times, 'uncertainty', true);
        weights = shim.weights; cov = shim.summary.overall.cov; errors = maps.t1rho_ms_se;
        located = struct('b1', b1, 'affine', affine);
        pulse = scanside(url, 'pulse', located, 'b1_unit', 'nT/V', 'flip_angle_deg', 8, 'pulse_ms', 1);
        flip_deg = pulse.flip_deg;
        save -v7 out.mat weights cov errors flip_deg
        try, scanside(url, 'shim', struct('b1', b1, 'roi', mask)); catch fault, disp(fault.message); end
        scanside(url, 'shim', struct('b1', b1), 'mode', 'a"b $(c)');
    """
    ended = run("octave-cli", "--norc", "--eval", script)
    assert "mode: Input should be" in ended.stderr
    assert "roi: was not used" in ended.stdout
    assert "warning: The baseline was estimated" in ended.stderr
    saved = loadmat(tmp_path / "out.mat")
    shim = scanside.design_shim(HEAD.b1, HEAD.mask, mode="slice", max_power_ratio=1.5)
    np.testing.assert_allclose(saved["weights"], shim.weights, rtol=1e-9)
    assert saved["cov"].item() == pytest.approx(shim.overall.cov)
    assert saved["flip_deg"][HEAD.mask].mean() == pytest.approx(8, rel=0.02)
    fit = scanside.fit_t1rho(KNEE.images, KNEE.tsl_ms, uncertainty=True)
    np.testing.assert_allclose(saved["errors"], fit.t1rho_ms_se, rtol=1e-3)
