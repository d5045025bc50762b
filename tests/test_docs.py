"""The manual's examples run as printed, on simulated files of the names that they use, and get the truth."""

import re
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import scanside
from scanside import samples
from scanside.cli import main
from scanside.jobs.catalog import JOBS
from scanside.jobs.job import Job
from scanside.jobs.results import BaseResult
from tests.formats import scans
from tests.manual import EXAMPLE, OPTION_TABLE, PAGES, TUTORIAL, options_in, printed_by, with_fresh_tables
from tests.servers import running

HEAD, KNEE = samples.head((24, 24, 2), channels=4), samples.knee((32, 32, 2), scans.TSL_MS)
COMMAND = re.compile(rf"^ *scanside ((?:{'|'.join(JOBS)}) [^\n]*)", re.M)
CURL = re.compile(r"^ *(curl -F [^\n]*)", re.M)
NUMBER = re.compile(r"-?\d+\.?(\d*)")


def examples(pattern):
    """Those of every page but the tutorial, whose examples build on each other."""
    found = [(path, each) for path in PAGES if path != TUTORIAL for each in pattern.finditer(PAGES[path])]
    assert found
    return [pytest.param(*each.groups(), id=f"{path.stem}-{n}") for n, (path, each) in enumerate(found)]


def check_printed(output, shown):
    """The words are the same, and each number is within 2% or a step of its last digit."""
    assert NUMBER.sub("#", output) == NUMBER.sub("#", shown)
    for got, wanted in zip(NUMBER.finditer(output), NUMBER.finditer(shown), strict=True):
        assert float(got[0]) == pytest.approx(float(wanted[0]), rel=0.02, abs=1.01 * 0.1 ** len(wanted[1]))


def check_truth(result, head=HEAD, knee=KNEE):
    if isinstance(result, scanside.T1rhoResult):
        for label in 1, 3:
            tissue = knee.labels == label
            assert np.median(result.t1rho_ms[tissue]) == pytest.approx(knee.t1rho_ms[tissue][0], rel=0.03)
    elif isinstance(result, scanside.PulseResult):
        flip_deg = result.flip_deg[result.mask]
        assert flip_deg.mean() == pytest.approx(result.options.flip_angle_deg, rel=0.05)
        assert flip_deg.std() < result.baseline_flip_deg[result.mask].std() / 2
    else:
        for shim in result.shims:
            field = np.abs(head.b1[:, :, shim.slices][result.mask[:, :, shim.slices]] @ shim.weights)
            assert shim.metrics.cov == pytest.approx(field.std() / field.mean(), rel=0.01)
            assert shim.metrics.cov < shim.baseline.cov


def field_map_series(b1):
    """Four channels as a Siemens tfl_rfmap at 300 V."""
    series, _ = scans.field_map(scans.affine_of(), slices=b1.shape[2])
    halves = np.abs(b1) * 1000 / np.abs(b1).max(), 2048 + np.angle(b1) * 1800 / np.pi
    planes = [half[:, :, z, c] for half in halves for z in range(b1.shape[2]) for c in range(4)]
    for dataset, plane in zip(series, planes, strict=True):
        dataset.Columns, dataset.Rows = plane.shape
        dataset.PixelData = plane.T.round().astype(np.uint16).tobytes()
    return series


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, affine = tmp_path_factory.mktemp("docs"), scans.affine_of()
    np.savez(folder / "maps.npz", b1=HEAD.b1, mask=HEAD.mask, affine=np.diag([9.0, 9, 50, 1]))
    np.save(folder / "vops.npy", scans.sar_matrices(3))
    dicom = scans.uploads(scans.one_series(KNEE.images.astype(np.uint16), affine))
    scans.folder_of(dicom, folder / "knee_dicom")
    scans.folder_of(dicom, folder / "study" / "s02")
    scans.folder_of(scans.uploads(field_map_series(HEAD.b1)), folder / "tfl_rfmap")
    for name, file in {
        "knee.nii.gz": scans.gzipped(scans.nifti(KNEE.images, affine)),
        "knee.json": scans.sidecar("", SpinLockTime=[time / 1000 for time in scans.TSL_MS]),
        "cartilage.nii.gz": scans.gzipped(scans.nifti((KNEE.labels == 3).astype(np.uint8), affine)),
        "seg.nii.gz": scans.gzipped(scans.nifti(KNEE.labels, affine)),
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


@pytest.fixture
def solved(monkeypatch):
    """Collects the result of every job that runs in this process."""
    results, solve = [], Job.solve

    def collecting(*arguments, **keywords):
        results.append(solve(*arguments, **keywords))
        return results[-1]

    monkeypatch.setattr(Job, "solve", collecting)
    return results


def test_tutorial(tmp_path, monkeypatch, solved):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in EXAMPLE.findall(PAGES[TUTORIAL]):
        check_printed(printed_by(code, names), shown)
    for command in COMMAND.findall(PAGES[TUTORIAL]):
        assert main(shlex.split(command)) == 0
    for result in solved:
        check_truth(result, names["head"], names["knee"])
    assert Path("weights.txt").read_bytes() == Path("shim.txt").read_bytes()
    assert {path.name for path in tmp_path.glob("*.png")} == set(
        re.findall(r"pictures/(.*)\)", PAGES[TUTORIAL])
    )


@pytest.mark.parametrize(("code", "shown"), examples(EXAMPLE))
def test_python(workplace, url, code, shown):
    """An example that makes its own data must show what it prints."""
    names = {"scanside": scanside}
    output = printed_by(code.replace("https://scanside.example.org:8000", url), names)
    if shown:
        check_printed(output, shown)
    else:
        results = [value for value in names.values() if isinstance(value, BaseResult)]
        assert results
        for result in results:
            check_truth(result, names.get("head", HEAD), names.get("knee", KNEE))


@pytest.mark.parametrize("command", examples(COMMAND))
def test_command_line(workplace, solved, command):
    assert main(shlex.split(command, comments=True)) == 0
    assert solved
    for result in solved:
        check_truth(result)


@pytest.mark.external
@pytest.mark.parametrize("command", examples(CURL))
def test_curl(workplace, url, command):
    curl, *words = shlex.split(command.replace("localhost:8000", url), comments=True)
    for more in [], ["-o", "both.zip", "-H", "X-Also-Format: npz"]:
        subprocess.run([curl, *more, *words, "--fail", "--noproxy", "*"], capture_output=True, check=True)
    (npz,) = zipfile.Path("both.zip", "npz/").iterdir()
    check_truth(JOBS[re.search(r"/v1/(\w+)", command)[1]].from_npz(npz.read_bytes()))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_option_tables_are_fresh(path):
    assert PAGES[path] == with_fresh_tables(PAGES[path]), "run python -m tests.manual"


@pytest.mark.parametrize("job", JOBS)
def test_every_option_is_in_a_table(job):
    """One that two jobs share may be in either's."""
    listed = {
        (name, JOBS[owner].options.model_fields[name].description)
        for page in PAGES.values()
        for owner, table in OPTION_TABLE.findall(page)
        for name in options_in(table)
    }
    fields = JOBS[job].options.model_fields
    assert [name for name, field in fields.items() if (name, field.description) not in listed] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[path]):
        target = (path.parent / file).resolve() if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]
