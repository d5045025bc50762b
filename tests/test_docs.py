"""The manual's examples run as printed, on simulated files of the names that they use."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import scanside
from scanside import samples
from scanside.cli import main
from tests.formats import scans
from tests.servers import running

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def examples(pattern):
    found = [(path, text) for path, page in PAGES.items() for text in re.findall(pattern, page, re.M | re.S)]
    assert found
    return [pytest.param(text, id=f"{path.stem}-{number}") for number, (path, text) in enumerate(found)]


def field_map_series(b1):
    """Four channels as a Siemens tfl_rfmap at 300 V."""
    series, _ = scans.field_map(scans.affine_of(), slices=b1.shape[2])
    halves = np.abs(b1) * 1000 / np.abs(b1).max(), 2048 + np.angle(b1) * 1800 / np.pi
    planes = [half[:, :, z, c] for half in halves for z in range(b1.shape[2]) for c in range(4)]
    for dataset, plane in zip(series, planes, strict=True):
        dataset.PixelData = plane.T.round().astype(np.uint16).tobytes()
    return series


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, affine = tmp_path_factory.mktemp("docs"), scans.affine_of()
    head, knee = samples.head((24, 24, 2), channels=4), samples.knee((32, 32, 2), scans.TSL_MS)
    np.savez(folder / "maps.npz", b1=head.b1, mask=head.mask)
    np.save(folder / "vops.npy", scans.sar_matrices(3))
    dicom = scans.uploads(scans.one_series(knee.images.astype(np.uint16), affine))
    scans.folder_of(dicom, folder / "knee_dicom")
    scans.folder_of(dicom, folder / "study" / "s02")
    scans.folder_of(scans.uploads(field_map_series(scans.coil())), folder / "tfl_rfmap")
    for name, file in {
        "knee.nii.gz": scans.gzipped(scans.nifti(knee.images, affine)),
        "knee.json": scans.sidecar("", SpinLockTime=[time / 1000 for time in scans.TSL_MS]),
        "cartilage.nii.gz": scans.gzipped(scans.nifti((knee.labels == 3).astype(np.uint8), affine)),
        "seg.nii.gz": scans.gzipped(scans.nifti(knee.labels, affine)),
        "knee.zip": scans.zipped(dicom),
        "export.zip": scans.zipped(dicom),
        "SarDataUser.mat": scans.mat(ZZ=np.moveaxis(scans.sar_matrices(3), 0, -1), ZZtype=[6] * 3),
    }.items():
        (folder / name).write_bytes(file.content)
    return folder


@pytest.fixture
def workplace(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))


@pytest.fixture(scope="module")
def url():
    with running() as server:
        yield server.url


@pytest.mark.parametrize("code", examples(r"^```python\n(.*?)^```"))
def test_python(workplace, url, code):
    names = {"scanside": scanside}
    exec(code.replace("https://scanside.example.org:8000", url), names)
    assert any(isinstance(value, scanside.ShimResult | scanside.T1rhoResult) for value in names.values())


@pytest.mark.parametrize("command", examples(r"^ *scanside ((?:shim|t1rho) [^\n]*)"))
def test_command_line(workplace, command):
    assert main(shlex.split(command, comments=True)) == 0


@pytest.mark.external
@pytest.mark.parametrize("command", examples(r"^ *(curl -F [^\n]*)"))
def test_curl(workplace, url, command):
    words = shlex.split(command.replace("localhost:8000", url), comments=True)
    assert subprocess.run([*words, "--fail", "--noproxy", "*"], capture_output=True).returncode == 0


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[path]):
        target = (path.parent / file).resolve() if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]
