"""The Dockerfile's own steps with no container engine: install, then start as a user who cannot write."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

import scanside
from scanside import samples
from tests.formats import scans
from tests.gateways import mrd_client
from tests.servers import Server, free_port, npy, until

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.external


def instructions(stage, keyword, root):
    """The arguments of each such line of a stage of the Dockerfile, with its paths moved under `root`."""
    text = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")
    text = re.search(rf"^FROM \S+ AS {stage}\n(.*?)(?=^FROM|\Z)", text, re.MULTILINE | re.DOTALL)[1]
    text = re.sub(r"/(opt|var/lib|etc)/scanside", lambda path: f"{root}{path[0]}", text)
    return re.findall(rf"^{keyword} (.*)", text, re.MULTILINE)


def build(stage, root, **arguments):
    source, allowed = root / "source", (ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    source.mkdir(exist_ok=True)
    for line in instructions(stage, "COPY(?! --from)", root):
        *names, destination = line.split()
        (source / destination).mkdir(parents=True, exist_ok=True)
        for name in names:
            assert f"!{name}" in allowed or f"!{Path(name).parts[0]}" in allowed
            if (ROOT / name).is_dir():
                skipped = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, source / destination, ignore=skipped, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / name, source / destination)
    # The system's Python, because another user may not be able to read the one that runs the tests.
    environment = os.environ | {"PATH": "/usr/bin:/bin", "PYTHONPATH": ""} | arguments
    for line in instructions(stage, "RUN", root):
        subprocess.run(line, shell=True, check=True, cwd=source, env=environment)
    shutil.rmtree(source)


def start_of(stage, root):
    """The image's command and environment."""
    lines = [line for key in ("ENTRYPOINT", "CMD") for line in instructions(stage, key, root)]
    (variables,) = instructions(stage, "ENV", root)
    return [word for line in lines for word in json.loads(line)], dict(
        v.split("=") for v in variables.split()
    )


@pytest.fixture(scope="module")
def installation():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        build("build", Path(name), EXTRAS="")
        yield Path(name)


@pytest.fixture
def root(installation):
    shutil.rmtree(installation / "var", ignore_errors=True)
    return installation


def files_under(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can install as one user and run as another")
def test_the_steps_of_the_image_give_a_working_service(root):
    build("service", root)
    installed = files_under(root / "opt")
    assert not any(path.name == "torch" and path.parent.name == "site-packages" for path in installed)

    (command, environment), (user,) = start_of("service", root), instructions("service", "USER", root)
    assert "/usr/local/nvidia/lib64" in environment["LD_LIBRARY_PATH"].split(":")
    environment |= {"SCANSIDE_HOST": "127.0.0.1", "SCANSIDE_PORT": str(free_port())}
    uid, gid = map(int, user.split(":"))
    assert uid != 0
    inside = {"env": environment, "user": uid, "group": gid, "extra_groups": [], "cwd": "/"}
    health_check = json.loads(instructions("service", "HEALTHCHECK", root)[0].partition(" CMD ")[2])
    assert subprocess.run(health_check, capture_output=True, **inside).returncode == 1

    with serving(command, root, **inside) as server:
        server.wait_until_ready()
        subprocess.run(health_check, check=True, **inside)
        use(server, Path(environment["SCANSIDE_API_KEY_FILE"]).read_text().strip())
    subprocess.run([command[0], "doctor"], check=True, **inside)
    assert files_under(root / "opt") == installed


def test_the_openrecon_image_listens_at_once_and_gives_maps_from_an_empty_cache(root):
    with pytest.raises(subprocess.CalledProcessError):
        build("openrecon", root, DESCRIPTOR="")
    build("openrecon", root, DESCRIPTOR=b64encode((ROOT / "deploy/openrecon/descriptor.json").read_bytes()))
    label = 'com.siemens-healthineers.magneticresonance.openrecon.metadata:1.1.0="${DESCRIPTOR}"'
    assert instructions("openrecon", "LABEL", root) == [label]
    assert not instructions("openrecon", "USER", root)
    (command, environment), port = start_of("openrecon", root), free_port()
    site = Path(environment["SCANSIDE_SITE"])
    site.write_text(site.read_text().replace("9002", str(port)).replace('"0.0.0.0"', '"127.0.0.1"'))
    stack, _ = scans.decays()
    sent = mrd_client.images_of(stack)

    def connect():
        with suppress(ConnectionRefusedError):
            return mrd_client.Client(port)

    with serving(command, root, env=environment, cwd="/") as server, until(connect, server) as client:
        # The time that it has worked for, which a busy machine does not stretch.
        assert sum(psutil.Process(server.process.pid).cpu_times()[:2]) < 2
        assert not Path(environment["NUMBA_CACHE_DIR"]).exists()
        client.send([json.dumps({"parameters": {"config": "openrecon", "tslms": "1 10 30 60"}}), *sent])
        images, _ = client.finish()
    np.testing.assert_array_equal([image.data for image in images[:20]], [image.data for image in sent])
    direct = scanside.fit_t1rho(stack, scans.TSL_MS).t1rho_ms
    np.testing.assert_allclose(0.1 * mrd_client.map_named(images, "t1rho_ms"), direct, atol=0.051)


@contextmanager
def serving(command, root, **how):
    with (root / "log").open("w") as log, subprocess.Popen(command, stderr=log, **how) as process:
        try:
            yield Server(process, root)
        finally:
            process.terminate()
    assert process.returncode == 0


def use(server, key):
    head, knee = samples.head((24, 24, 2)), samples.knee((32, 32, 2))
    assert httpx.post(f"{server.url}/v1/shim", files={"b1": npy(head.b1)}).status_code == 401
    with httpx.Client(base_url=server.url, headers={"authorization": f"Bearer {key}"}, timeout=300) as client:
        (shim,) = client.post("/v1/shim", files={"b1": npy(head.b1)}).json()["shims"]
        assert shim["metrics"]["cov"] < shim["baseline"]["cov"]
        # Another model and format than the warm-up's, so that it compiles and imports as this user.
        fields = {"tsl_ms": ",".join(map(str, knee.tsl_ms)), "model": "stretched", "format": "nifti"}
        assert client.post("/v1/t1rho", files={"images": npy(knee.images)}, data=fields).content[:2] == b"PK"
    assert key not in server.output()
