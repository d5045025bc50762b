import io
import json
import re
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest

import scanside
from scanside.cli import main
from scanside.client import connection
from scanside.client.forms import as_form
from scanside.errors import StoppedError
from scanside.jobs.catalog import JOBS
from tests.console.scenes import HEAD, KNEE, VOPS, content
from tests.formats import scans
from tests.servers import running

TIMES = ",".join(map(str, KNEE.tsl_ms))


@pytest.fixture
def client(guarded):
    with scanside.Client(guarded.url, key=guarded.key) as opened:
        yield opened


def untimed(result):
    """An array reaches the service as an .npy."""
    return json.loads(content(result, "json").replace(b'"npy"', b'"array"')) | {"timing_ms": None}


@contextmanager
def answering(*replies, after=None):
    """A server that gives `(status, headers, body)` in turn. Yields its URL, and the bodies that it got."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {}, b'{"state": "running", "stage": "fit", "done": 1, "total": 4}')

        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            assert after is None or after.wait(60)
            self.send(*replies[min(len(received), len(replies)) - 1])

        def send(self, status, headers, body):
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def problem(status, **headers):
    return status, {"Content-Type": "application/problem+json", **headers}, b'{"detail": "Its own words."}'


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mask": HEAD.mask, "vops": VOPS, "mode": "slice", "max_power_ratio": np.inf, "format": "text"},
        {"mode": "multislice", "slice_groups": [[0, 1], [2, 3]], "baseline": "0.7 33.3 " * 7 + "1 90"},
    ],
)
def test_a_remote_shim_is_the_local_one(client, options):
    local, remote = scanside.design_shim(HEAD.b1, **options), client.design_shim(HEAD.b1, **options)
    assert untimed(remote) == untimed(local)
    for name in ("weights", "field", "baseline_field", "mask", "affine"):
        np.testing.assert_array_equal(getattr(remote, name), getattr(local, name))
    remote.summary |= {name: local.summary[name] for name in ("timing_ms", "input")}
    for format in ("text", "pulseq", "nifti", "npz", None):
        assert content(remote, format) == content(local, format)


@pytest.mark.parametrize(
    "options",
    [
        {"mask": KNEE.labels > 0, "labels": KNEE.labels, "uncertainty": True, "valid_ms": (0, np.inf)},
        {
            "model": "stretched",
            "bounds": {"beta": (0.3, 1), "t1rho_ms": (1, 300)},
            "skip": [0.6],
            "format": "html",
        },
    ],
)
def test_a_remote_fit_is_the_local_one(client, options):
    local, remote = (
        call(KNEE.images, KNEE.tsl_ms, **options) for call in (scanside.fit_t1rho, client.fit_t1rho)
    )
    assert untimed(remote) == untimed(local)
    np.testing.assert_equal(remote.maps, local.maps)
    np.testing.assert_array_equal(remote.images, local.images if "format" in options else None)
    assert b"data:image/png" in content(remote, "html")


@pytest.mark.parametrize(
    ("job", "given"),
    [
        (
            "shim",
            {"max_amplitude": [0.1 + 0.2, np.inf], "channels_off": [], "phase_only": True, "target": 1e-30},
        ),
        ("shim", {"mode": "multislice", "slice_groups": [[3]], "vop_type": [6, 8], "b1_unit": "µT/V"}),
        ("shim", {"variables": {"b1": "tx", "mask": "M"}, "max_sar_ratio": 1 / 3, "channels_off": [2]}),
        ("t1rho", {"tsl_ms": [0, 1e-5, 1e22], "skip": "first", "bounds": "paper", "tsl_tag": "0019,10A3"}),
        ("t1rho", {"bounds": {"t1rho_ms": (1e-3, 1e6)}, "valid_ms": (-np.inf, 5), "skip": None, "series": 4}),
    ],
)
def test_options_survive_the_trip_as_text(job, given):
    options = JOBS[job].options.parse(given)
    assert JOBS[job].options.parse(as_form(JOBS[job], {}, options).fields) == options


def test_folders_that_hold_files_of_one_name_stay_apart(client, tmp_path):
    images, truth = scans.decays()
    folders = [tmp_path / f"series{index}" for index in range(len(scans.TSL_MS))]
    for index, folder in enumerate(folders):
        folder.mkdir()
        nibabel.save(nibabel.Nifti1Image(images[..., index], scans.affine_of()), folder / "image.nii")
        (folder / "image.json").write_text(f'{{"SpinLockTime": {scans.TSL_MS[index] / 1e3}}}')
    np.testing.assert_allclose(client.fit_t1rho(folders[::-1]).t1rho_ms, truth, rtol=2e-3)


def test_a_dicom_folder_comes_back_as_dicom(client, tmp_path, replies):
    images, _ = scans.decays()
    series = scans.uploads(scans.one_series(images, scans.affine_of()))
    folder, mask = scans.folder_of(series, tmp_path / "scan"), np.ones(images.shape[:3])
    local = scanside.fit_t1rho(folder, scans.TSL_MS, mask, format="csv")
    assert content(client.fit_t1rho(folder, scans.TSL_MS, mask, format="csv"), None) == content(local, None)

    remote = client.fit_t1rho(folder, scans.TSL_MS, mask, format="dicom")
    assert len(replies) == 2
    np.testing.assert_array_equal(remote.affine, local.affine)
    remote.save(tmp_path / "remote", format="dicom")
    local.save(tmp_path / "local", format="dicom")
    pixels = [
        {path.name: pydicom.dcmread(path).PixelData for path in (tmp_path / name).rglob("*.dcm")}
        for name in ("remote", "local")
    ]
    assert pixels[0] == pixels[1] != {}
    with pytest.raises(scanside.InputError, match='Add format="dicom"'):
        client.fit_t1rho(folder, scans.TSL_MS).encode("dicom")


def test_a_remote_shim_comes_back_as_dicom(server, measured):
    series = measured / "b1/head-7t/tfl_rfmap_dicom.zip"
    with scanside.Client(server.url) as client:
        remote = client.design_shim(series, format="dicom")
    assert content(remote, None) == content(scanside.design_shim(series), "dicom")


@pytest.mark.parametrize("name", ['a "b".npy', "a\\b\r\n.npy", "Müller ρ.npy", "M\udcfcller.npy"])
def test_a_file_of_any_name_is_sent_and_not_overwritten(client, tmp_path, name):
    np.save(tmp_path / name, HEAD.b1)
    scan = (tmp_path / name).rename(tmp_path / f"{name}.npz")
    for given in (scan, tmp_path):
        result = client.design_shim(given)
        np.testing.assert_array_equal(result.weights, scanside.design_shim(HEAD.b1).weights)
        with pytest.raises(scanside.InputError, match="one of the inputs"):
            result.save(scan, force=True)


def test_the_key_may_be_in_a_file(guarded, tmp_path, monkeypatch):
    (tmp_path / "key").write_text(f"{guarded.key}\n")
    monkeypatch.setenv("SCANSIDE_API_KEY_FILE", str(tmp_path / "key"))
    with scanside.Client(guarded.url) as client:
        assert client.design_shim(HEAD.b1).shims


def test_sidecars_go_along_and_the_folders_name_does_not(client, tmp_path):
    folder = tmp_path / "Patient Name"
    files = [scans.nifti(KNEE.images[..., n], scans.affine_of(), f"{n}.nii") for n in range(6)]
    paths = [scans.folder_of(files, folder) / file.name for file in files]
    for path, time in zip(paths, KNEE.tsl_ms, strict=True):
        path.with_suffix(".json").write_text(json.dumps({"SpinLockDuration": time / 1000}))
    options = {"tsl_tag": "SpinLockDuration"}
    assert untimed(client.fit_t1rho(paths, **options)) == untimed(scanside.fit_t1rho(paths, **options))
    form = as_form(JOBS["t1rho"], {"images": [*paths, folder]}, JOBS["t1rho"].options())
    assert not any(b"Patient" in name.encode() + b"".join(sent) for _, name, sent in form.files)


@pytest.mark.parametrize(
    ("b1", "options"),
    [
        (HEAD.b1.real, {}),
        (HEAD.b1, {"mask": 0 * HEAD.mask}),
        (HEAD.b1, {"mod": "slice"}),
        ("absent.npy", {}),
        (None, {}),
    ],
)
def test_bad_input_raises_what_it_raises_locally(client, b1, options):
    with pytest.raises(scanside.InputError) as local:
        scanside.design_shim(b1, **options)
    with pytest.raises(scanside.InputError) as remote:
        client.design_shim(b1, **options)
    assert str(remote.value).replace("the file", "the array") == str(local.value)


def test_limits_keys_and_addresses(client, guarded):
    with pytest.raises(scanside.LimitError, match="more than 50 files"):
        client.fit_t1rho([KNEE.images[..., 0]] * 51, range(51))
    with pytest.raises(scanside.LimitError, match="SCANSIDE_MAX_UPLOAD_BYTES"):
        client.fit_t1rho(np.zeros((512, 512, 16, 2)), [1, 10])
    with scanside.Client(guarded.url, key="wrong") as wrong, pytest.raises(scanside.SetupError, match="key"):
        wrong.design_shim(HEAD.b1)
    with pytest.raises(scanside.InputError, match="server: is not an address"):
        scanside.Client("localhost:8000")


@pytest.mark.external
def test_a_certificate_is_trusted_only_when_its_authority_is(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=scanside"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    with running(tls_cert=tmp_path / "cert", tls_key=tmp_path / "key") as server:
        with scanside.Client(server.url, ca_file=tmp_path / "cert") as client:
            assert client.design_shim(HEAD.b1).shims
        with scanside.Client(server.url) as client, pytest.raises(scanside.SetupError, match="CERTIFICATE"):
            client.design_shim(HEAD.b1)


def test_a_full_service_is_tried_again_with_the_whole_request(monkeypatch):
    waits = []
    monkeypatch.setattr(connection.time, "sleep", waits.append)
    local, full = scanside.design_shim(HEAD.b1), problem(503, **{"Retry-After": "3"})
    reply = 200, {"Content-Disposition": "attachment"}, content(local, "npz")
    with answering(full, full, reply) as (url, received), scanside.Client(url) as client:
        assert untimed(client.design_shim(HEAD.b1)) == untimed(local)
    assert [HEAD.b1.tobytes() in body for body in received] == [True] * 3
    assert [3 <= wait <= 4 for wait in waits] == [True] * 2


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (problem(503, **{"Retry-After": "600"}), scanside.BusyError, "Its own words"),
        (problem(504), StoppedError, "Its own words"),
        ((200, {}, b"<html>Sign in</html>"), scanside.SetupError, "not as scanside does"),
        ((307, {"Location": "/elsewhere"}, b""), scanside.SetupError, "answered 307"),
        ((200, {"Content-Length": "99"}, b"cut"), scanside.SetupError, "no reply from"),
    ],
)
def test_other_replies_raise_after_one_try(reply, error, message):
    with (
        answering(reply) as (url, received),
        scanside.Client(url) as client,
        pytest.raises(error, match=message),
    ):
        client.design_shim(HEAD.b1)
    assert len(received) == 1


def test_progress_is_reported_while_the_service_works():
    reported, heard = [], threading.Event()

    def progress(*step):
        reported.append(step)
        heard.set()

    with (
        answering(problem(504), after=heard) as (url, _),
        scanside.Client(url) as client,
        pytest.raises(StoppedError),
    ):
        client.solve(JOBS["shim"], {"b1": [HEAD.b1]}, JOBS["shim"].options(), progress)
    assert set(reported) == {("fit", 1, 4)}


@pytest.mark.parametrize(
    ("name", "message"),
    [("dicom/../outside.dcm", "out of its folder"), ("t1rho_ms/0001.dcm", "older release")],
)
def test_a_reply_with_other_files_than_were_asked_for_is_refused(name, message):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writing:
        writing.writestr(name, "")
    with (
        answering((200, {"Content-Disposition": "attachment"}, archive.getvalue())) as (url, _),
        scanside.Client(url) as client,
        pytest.raises(scanside.ScansideError, match=message),
    ):
        client.fit_t1rho(KNEE.images, KNEE.tsl_ms, format="dicom")


@pytest.fixture
def replies(monkeypatch):
    """The bodies that clients have received."""
    received, post = [], connection.Connection.post
    monkeypatch.setattr(
        connection.Connection, "post", lambda *call: received.append(post(*call)) or received[-1]
    )
    return received


@pytest.mark.parametrize("more", ["--json", "--format csv", "-o out.json", "-o out.html"])
def test_the_command_line_fetches_no_arrays_for_text(server, tmp_path, monkeypatch, capsys, replies, more):
    monkeypatch.chdir(tmp_path)
    np.save("knee.npy", KNEE.images)
    texts = []
    for where in (["--force"], ["--force", "--server", server.url]):
        assert main(["t1rho", "knee.npy", "--tsl-ms", TIMES, *more.split(), *where]) == 0
        printed = capsys.readouterr().out
        texts.append(Path(more[3:]).read_text("utf-8") if more.startswith("-o") else printed)
    local, remote = texts
    if "json" in more:
        assert json.loads(remote) | {"timing_ms": None} == json.loads(local) | {"timing_ms": None}
    else:
        assert (
            re.findall(r"base64,.*|^\d.*", remote, re.M) == re.findall(r"base64,.*|^\d.*", local, re.M) != []
        )
    assert [b"NUMPY" in reply for reply in replies] == [False]


def test_a_proxy_is_used_only_when_it_is_named(guarded, monkeypatch):
    with answering(problem(422)) as (proxy, received):
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
            monkeypatch.setenv(name, proxy)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with scanside.Client(guarded.url, key=guarded.key) as client:
            assert client.design_shim(HEAD.b1).shims
        assert received == []
        with scanside.Client(guarded.url, proxy=proxy) as client, pytest.raises(scanside.InputError):
            client.design_shim(HEAD.b1)
        assert len(received) == 1


def test_the_command_line_can_leave_the_work_to_a_service(guarded, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("subjects").mkdir()
    np.savez("subjects/a.npz", images=KNEE.images, labels=KNEE.labels)
    np.save("b1.npy", HEAD.b1)
    server = ["--server", guarded.url]
    assert main(["shim", "b1.npy", *server]) == 1
    assert "key" in capsys.readouterr().err

    monkeypatch.setenv("SCANSIDE_API_KEY", guarded.key)
    for name, where in (("local", []), ("remote", server)):
        assert main(["shim", "b1.npy", "--mode", "slice", "-o", f"{name}.txt", *where]) == 0
        assert main(["t1rho", "subjects", "--cohort", "--tsl-ms", TIMES, "-o", name, *where]) == 0
    assert Path("remote.txt").read_bytes() == Path("local.txt").read_bytes()
    assert Path("remote/cohort.csv").read_bytes() == Path("local/cohort.csv").read_bytes()
    assert main(["t1rho", "subjects/a.npz", "--tsl-ms", "1,2", "--json", *server]) == 2


def test_the_local_command_line_does_not_load_httpx():
    check = "import sys, scanside.cli.job_command; assert 'httpx' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
