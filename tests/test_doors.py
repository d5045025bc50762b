"""One request gives one answer, or one refusal, at every door."""

import asyncio
import io
import json
import subprocess
import sys

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient

import scanside
from scanside import InputError, samples
from scanside.api.app import create_app
from scanside.api.kept import KeptResults
from scanside.cli import main
from scanside.jobs.catalog import JOBS
from scanside.serving.admission import Admission
from tests.formats.scans import nifti
from tests.servers import npy, running, until

HEAD = samples.head((24, 24, 4))
KNEE = samples.knee((32, 32, 2))
_FACTORS = np.random.default_rng(0).standard_normal((5, 8, 16)).view(complex)
VOPS = _FACTORS @ _FACTORS.conj().swapaxes(1, 2)

TIMED = {"b1_unit": "nT/V", "flip_angle_deg": "5", "pulse_ms": "2", "tr_ms": "900", "pulses_per_tr": "2"}
PARTS = {"shim": {"b1": HEAD.b1, "mask": HEAD.mask}, "t1rho": {"images": KNEE.images}}
PARTS["pulse"] = {
    "b1": nifti(HEAD.b1, np.diag([8.0, 8, 20, 1])).content,
    "mask": HEAD.mask,
    "b0_hz": 40 * np.indices(HEAD.mask.shape)[2],
}
PULSE = {"b1_unit": "nT/V", "flip_angle_deg": "8", "pulse_ms": "3"}
CALLS = {"shim": scanside.design_shim, "pulse": scanside.design_pulse, "t1rho": scanside.fit_t1rho}
OPTIONS = {"shim": {}, "pulse": PULSE, "t1rho": {"tsl_ms": ", ".join(map(str, KNEE.tsl_ms))}}
MAPSS = {"tsl_ms": "0.05,0.6,1.6,6,0,0", "t2_prep_ms": "0,0,0,0,16,36"}


class Doors:
    """Each door takes files and options as text, and gives a summary and maps or raises `InputError`."""

    def __init__(self, job, parts, options, folder, http, capsys):
        self.job, self.options = job, OPTIONS[job] | options
        self.folder, self.client, self.capsys = folder, http, capsys
        self.files = {name: folder / f"{name}.npy" for name in PARTS[job] | parts}
        for name, content in (PARTS[job] | parts).items():
            self.files[name].write_bytes(content if isinstance(content, bytes) else npy(content))

    def python(self):
        result = CALLS[self.job](**self.files, **self.options)
        labels = {"labels": result.labels} if "labels" in self.files else {}
        return result.summary, getattr(result, "maps", {}) | labels

    def cli(self):
        (_, first), *others = self.files.items()
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in (*others, *self.options.items())]
        output = self.folder / ("out.npz" if self.job == "t1rho" else "out.json")
        code = main([self.job, str(first), *flags, "-o", str(output)])
        if code != 0:
            assert (code, output.exists()) == (2, False)
            (message,) = self.capsys.readouterr().err.splitlines()
            raise InputError(message.replace("-", "_"))
        return self._decode(output.read_bytes())

    def http(self):
        files = {name: path.read_bytes() for name, path in self.files.items()}
        reply = self.client.post(f"/v1/{self.job}", files=files, data=self.options)
        if reply.status_code != 200:
            assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
            raise InputError(reply.json()["detail"])
        return self._decode(reply.content)

    def _decode(self, content):
        if self.job != "t1rho":
            return json.loads(content), {}
        maps = dict(np.load(io.BytesIO(content)))
        return json.loads(str(maps.pop("summary"))), maps


@pytest.fixture(scope="module")
def http():
    with TestClient(create_app(), base_url="http://localhost") as client:
        until(lambda: client.get("/health/ready").status_code == 200)
        yield client


@pytest.fixture
def doors(tmp_path, http, capsys):
    return lambda *request: Doors(*request, tmp_path, http, capsys)


@pytest.mark.parametrize(
    ("job", "parts", "options"),
    [
        ("shim", {}, {}),
        ("shim", {"vops": VOPS}, {"mode": "Slice", "max_power_ratio": "inf", "max_sar_ratio": "1.2"}),
        ("shim", {}, {"mode": "multislice", "multiband": "2", "method": "mls", "channels_off": "3"}),
        ("shim", {}, {"mode": "multislice", "slice_groups": "0-2; 3", "method": "cnn", "target": "20"}),
        ("shim", {}, {"objective": "efficiency", "phase_only": "true", "baseline": "1 0 " * 7 + "1 90"}),
        ("shim", {}, {"objective": "worst-voxel", "mode": "slice", "max_channel_power_w": "9"} | TIMED),
        ("shim", {"vops": VOPS}, {"tradeoff": "sar", "tradeoff_points": "3", "max_amplitude": "50"}),
        ("pulse", {}, {}),
        (
            "pulse",
            {"vops": VOPS},
            {"kind": "Spokes", "slice_mm": "5", "max_slew_t_m_s": "120", "tr_ms": "50"},
        ),
        ("t1rho", {}, {}),
        ("t1rho", {}, MAPSS | {"uncertainty": "true", "bounds": "t2_ms=5:200"}),
        ("t1rho", {}, {"spin_lock_hz": "100,500,100,500,100,500"}),
        ("t1rho", {"mask": KNEE.labels > 0}, {"model": "stretched", "bounds": "beta=0.3:1", "skip": "first"}),
        ("t1rho", {"labels": KNEE.labels}, {"model": "auto", "uncertainty": "true", "valid_ms": "0:100"}),
        ("t1rho", {}, {"model": "biexp", "method": "dl", "bounds": "paper", "motion": "none"}),
        ("t1rho", {}, {"method": "nls", "preset": "ultrafast", "noise": "rician", "noise_sigma": "20"}),
        ("t1rho", {}, {"noise_coils": "1.5"}),
        ("t1rho", {}, {"method": "rnls", "prior_weight": "2", "spatial_weight": "0.5", "motion": "rigid"}),
    ],
)
def test_every_door_gives_the_same_answer(doors, job, parts, options):
    request = doors(job, parts, options)
    expected, expected_maps = request.python()
    asked = JOBS[job].options.parse(request.options).model_dump(mode="json", include={*options})
    assert asked.items() <= expected["options"].items()
    for summary, maps in (request.cli(), request.http()):
        assert summary | {"timing_ms": None} == expected | {"timing_ms": None}
        np.testing.assert_equal(maps, expected_maps)


@pytest.mark.parametrize("door", ["python", "cli", "http"])
@pytest.mark.parametrize(
    ("job", "parts", "options", "message"),
    [
        ("shim", {"b1": HEAD.b1[0, 0, 0]}, {}, "b1: "),
        ("shim", {"b1": np.abs(HEAD.b1)}, {}, "b1: .*(real|complex)"),
        ("shim", {"b1": npy(HEAD.b1)[:999]}, {}, "b1: .*cut short"),
        ("shim", {"b1": np.array([{}, {}])}, {}, "b1: .*(pickle|object)"),
        ("shim", {"mask": HEAD.mask & False}, {}, "mask: .*(empty|no voxel)"),
        ("shim", {"mask": HEAD.mask[1:]}, {}, "mask: .*(shape|×)"),
        ("shim", {"vops": VOPS[:, 1:, 1:]}, {}, "vops: "),
        ("shim", {}, {"max_power_ration": "1"}, "unknown option.*max_power_ratio"),
        ("shim", {}, {"max_sar_ratio": "nan"}, "max_sar_ratio: "),
        ("pulse", {"b1": HEAD.b1}, {}, "b1: has no position"),
        ("pulse", {}, {"points": "17"}, "points: "),
        ("t1rho", {"images": KNEE.images.ravel()}, {}, "images: "),
        ("t1rho", {"images": npy(KNEE.images)[:999]}, {}, "images: .*cut short"),
        ("t1rho", {"images": np.array([{}, {}])}, {}, "images: .*(pickle|object)"),
        ("t1rho", {"mask": KNEE.labels > 9}, {}, "mask: .*(empty|no voxel)"),
        ("t1rho", {"mask": KNEE.labels[1:] > 0}, {}, "mask: .*(shape|×)"),
        ("t1rho", {}, {"tsl_ms": "1,10,30"}, "tsl_ms: "),
        ("t1rho", {}, {"tsl_ms": "0,.001,.002,.006,.016,.036"}, "tsl_ms: .*seconds"),
        ("t1rho", {}, {"tsl_ms": "1,1,1,9,9,9", "model": "stretched"}, "tsl_ms: .*distinct"),
        ("t1rho", {}, {"model": "auto", "method": "dl"}, "model: "),
        ("t1rho", {}, {"model": "mono-offset", "method": "dl"}, "method: .*network"),
        ("t1rho", {}, {"t2_prep_ms": "0,0,10"}, "t2_prep_ms: has 3 values"),
        ("t1rho", {}, {"t2_prep_ms": "0,0,0,0,-5,10"}, "t2_prep_ms: .*from 0"),
        ("t1rho", {}, MAPSS | {"t2_prep_ms": "0 0 0 0 0.02 0.04"}, "t2_prep_ms: .*seconds"),
        ("t1rho", {}, MAPSS | {"t2_prep_ms": MAPSS["tsl_ms"]}, "t2_prep_ms: .*cannot tell"),
        ("t1rho", {}, MAPSS | {"model": "biexp"}, "model: only mono"),
        ("t1rho", {}, MAPSS | {"method": "dl"}, "method: .*no network"),
        ("t1rho", {}, {"bounds": "t2_ms=5:50"}, "bounds: .*t2_ms.* for this series"),
        ("t1rho", {}, {"spin_lock_hz": "100,500"}, "spin_lock_hz: has 2 values"),
        ("t1rho", {}, {"spin_lock_hz": "high"}, "spin_lock_hz: .*Hz"),
        ("t1rho", {}, {"spin_lock_hz": "0.1 0.1 0.1 0.4 0.4 0.4"}, "spin_lock_hz: .*kHz"),
        ("t1rho", {}, {"spin_lock_hz": "100,200,300,400,500,600"}, "spin_lock_hz: .*cannot tell"),
        ("t1rho", {}, {"spin_lock_hz": "100,100,100,500,500,500", "model": "auto"}, "model: only mono"),
        ("t1rho", {}, {"modle": "mono"}, "unknown option.*model"),
    ],
)
def test_every_door_refuses_bad_input(doors, http, door, job, parts, options, message):
    with pytest.raises(InputError, match=message):
        getattr(doors(job, parts, options), door)()
    assert http.get("/health/ready").status_code == 200


def test_python_shows_each_calls_warnings_at_the_callers_line():
    code = "import scanside.samples as m, scanside as s\nfor _ in 'ab': r = s.design_shim(m.head().b1)"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\nprint(*r.warnings, sep='\\n')"], capture_output=True, text=True
    )
    shown = [f"<string>:2: ScansideWarning: {text}" for text in done.stdout.splitlines()]
    assert shown and [line for line in done.stderr.splitlines() if line.startswith("<")] == 2 * shown


def keep(http, **fields):
    files, headers = {"images": npy(KNEE.images)}, {"x-keep-result": "true"}
    return http.post("/v1/t1rho", files=files, data=OPTIONS["t1rho"] | fields, headers=headers)


def test_a_kept_result_gives_each_format_as_a_run_for_it_would(http):
    def arrays(reply):
        maps = dict(np.load(io.BytesIO(reply.content)))
        return json.loads(str(maps.pop("summary"))) | {"timing_ms": 0}, {
            n: a.tobytes() for n, a in maps.items()
        }

    path = f"/v1/results/{keep(http, format='json', with_images='true').headers['x-result']}"
    assert arrays(http.get(f"{path}/npz")) == arrays(keep(http))
    assert http.get(f"{path}/mat").content.startswith(b"MATLAB")
    assert [http.get(url).status_code for url in (f"{path}/text", f"{path}0/npz")] == [422, 410]
    assert (
        "x-result"
        not in http.post("/v1/t1rho", files={"images": npy(KNEE.images)}, data=OPTIONS["t1rho"]).headers
    )


def test_kept_results_give_way_and_expire(monkeypatch):
    async def check():
        kept = KeptResults(admission := Admission(budget_bytes=1000, max_requests=2))
        assert kept.add("too large", 251) is None
        names = [kept.add(result, 100) for result in "abc"]
        assert list(kept.by_name) == names[1:]
        with admission.enter(urgent=False, upload_bytes=800):
            assert not kept.by_name
        monkeypatch.setattr("scanside.api.kept.KEPT_S", 0)
        assert kept.add("d", 100) in kept.by_name
        await asyncio.sleep(0.01)
        assert not kept.by_name and not admission.claimed_bytes

    asyncio.run(check())


def test_a_sites_rules_and_the_pages_switches_wait_for_no_kernel(tmp_path):
    (tmp_path / "site.toml").write_text('[mrd]\nport = 0\noptions = { model = "mono-offset" }')
    knee = samples.knee((96, 96, 3))
    tracing = {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    with running(environment=tracing, site=tmp_path / "site.toml") as server:
        for options in ({"model": "mono-offset"}, *JOBS["t1rho"].page_requests):
            files = {"images": npy(knee.images.astype(np.int16)), "labels": npy(knee.labels)}
            httpx.post(
                f"{server.url}/v1/t1rho", files=files, data=OPTIONS["t1rho"] | options, timeout=300
            ).raise_for_status()
        before, _, after = server.output().partition('"Ready"')
    assert "[cache]" in before and "[cache]" not in after
