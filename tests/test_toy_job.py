"""A job added as one file and one line of the catalog runs, and is saved, through every door."""

import csv
import io
import json
import sys
from contextlib import closing

import httpx
import numpy as np
import pytest
import scipy.io

import scanside
from scanside.cli import main
from scanside.jobs.arguments import split_arguments
from scanside.jobs.catalog import ENTRIES, JOBS
from tests.formats import scans
from tests.gateways.peers import Console, site_file, text_of
from tests.servers import npy, running, until

THE_LINE = {"scale": ("tests.toy_job:SCALE", "Multiply an image.")}
# Without the real jobs, which would have to warm up.
SERVE = (
    sys.executable,
    "-c",
    f"from scanside.cli import ENTRIES, main; ENTRIES.clear(); ENTRIES |= {THE_LINE}; main(['serve'])",
)
IMAGE = np.arange(24.0).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def catalog(monkeypatch, tmp_path):
    monkeypatch.setitem(ENTRIES, "scale", THE_LINE["scale"])
    np.save(tmp_path / "image.npy", IMAGE)


@pytest.fixture(scope="module")
def server():
    with running(SERVE) as started:
        yield started


def assert_tripled(suffix, content):
    if suffix == "json":
        assert json.loads(content)["total"] == 3 * IMAGE.sum()
    else:
        load = np.load if suffix == "npz" else scipy.io.loadmat
        np.testing.assert_array_equal(load(io.BytesIO(content))["scaled"], 3 * IMAGE)


@pytest.mark.parametrize("suffix", ["npz", "mat", "json"])
@pytest.mark.parametrize("door", ["python", "client", "cli", "cli on a server", "http"])
def test_it_is_solved_and_saved(server, tmp_path, door, suffix):
    job, output = JOBS["scale"], tmp_path / f"out.{suffix}"
    request = split_arguments(job, {"image": IMAGE, "factor": 3})
    if door == "python":
        job.solve(*request).save(output)
    elif door == "client":
        with scanside.Client(server.url) as client:
            client.solve(job, *request).save(output)
    elif door == "http":
        form = {"files": {"image": npy(IMAGE)}, "data": {"factor": "3", "format": suffix}}
        output.write_bytes(httpx.post(f"{server.url}/v1/scale", **form, trust_env=False).content)
    else:
        where = [] if door == "cli" else ["--server", server.url]
        assert main(["scale", str(tmp_path / "image.npy"), "--factor", "3", "-o", str(output), *where]) == 0
    assert_tripled(suffix, output.read_bytes())


def test_the_dicom_node_runs_it_and_sends_its_result(tmp_path):
    rule = 'match = { SeriesDescription = "*" }\njob = "scale"\noptions = { factor = 3 }\n'
    with closing(Console()) as console:
        console.listen()
        with running(SERVE, site=site_file(tmp_path, console.node_port, console.port, [rule])) as node:
            console.send(scans.one_series(IMAGE.astype("u2")[..., None], scans.affine_of(), [1]))
            until(lambda: console.received, node, timeout_s=60)
    assert text_of(console.received) == f"Total {3 * IMAGE.sum()}"


def test_it_has_a_cohort(tmp_path):
    assert main(["scale", str(tmp_path), "--cohort", "--factor", "3", "-o", str(tmp_path / "out")]) == 0
    assert_tripled("npz", (tmp_path / "out/image.npz").read_bytes())
    with (tmp_path / "out/cohort.csv").open(encoding="utf-8-sig") as table:
        assert list(csv.DictReader(table)) == [
            {"subject": "image", "session": "", "error": "", "total": "828.0"}
        ]


def test_it_is_described_and_counted(server, capsys):
    for arguments, words in ((["--help"], "Multiply an image"), (["scale", "--help"], "What to multiply by")):
        with pytest.raises(SystemExit):
            main(arguments)
        assert words in capsys.readouterr().out
    with httpx.Client(base_url=server.url, trust_env=False) as http:
        assert "What to multiply by" in http.get("/openapi.json").text
        assert 'kind="scale"' in http.get("/metrics").text
        assert http.post("/v1/scale/inspect", files={"image": npy(IMAGE)}).json()["recognised"]["shape"] == [
            2,
            3,
            4,
        ]
