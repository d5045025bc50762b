"""The Dockerfile's own steps with no container engine: install, then start as a user who cannot write."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from scanside import samples
from tests.servers import Server, free_port, npy

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.external


def instructions(keyword, root):
    """The arguments of each such line of the Dockerfile, with the image's paths moved under `root`."""
    text = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"/opt/scanside|/var/lib/scanside", lambda path: f"{root}{path[0]}", text)
    return re.findall(rf"^{keyword} (.*)", text, re.MULTILINE)


def build(root):
    source = root / "source"
    for line in instructions("COPY(?! --from)", root):
        *names, destination = line.split()
        (source / destination).mkdir(parents=True, exist_ok=True)
        for name in names:
            if (ROOT / name).is_dir():
                skipped = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, source / destination, ignore=skipped, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / name, source / destination)
    # The system's Python, because another user may not be able to read the one that runs the tests.
    environment = os.environ | {"PATH": "/usr/bin:/bin", "EXTRAS": ""}
    for line in instructions("RUN", root):
        subprocess.run(line, shell=True, check=True, cwd=source, env=environment)
    shutil.rmtree(source)


def files_under(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can install as one user and run as another")
def test_the_steps_of_the_image_give_a_working_service():
    with tempfile.TemporaryDirectory() as name:
        root, port = Path(name), free_port()
        root.chmod(0o755)
        build(root)
        installed = files_under(root / "opt")
        assert not any(path.name == "torch" and path.parent.name == "site-packages" for path in installed)

        (variables,), (user,) = instructions("ENV", root), instructions("USER", root)
        environment = dict(entry.split("=") for entry in variables.split())
        environment |= {"SCANSIDE_HOST": "127.0.0.1", "SCANSIDE_PORT": str(port)}
        uid, gid = map(int, user.split(":"))
        assert uid != 0
        inside = {"env": environment, "user": uid, "group": gid, "extra_groups": [], "cwd": "/"}
        command = [word for key in ("ENTRYPOINT", "CMD") for word in json.loads(*instructions(key, root))]
        health_check = json.loads(instructions("HEALTHCHECK", root)[0].partition(" CMD ")[2])
        assert subprocess.run(health_check, capture_output=True, **inside).returncode == 1

        with (root / "log").open("w") as log, subprocess.Popen(command, stderr=log, **inside) as process:
            try:
                server = Server(process, root)
                server.wait_until_ready()
                subprocess.run(health_check, check=True, **inside)
                use(server, Path(environment["SCANSIDE_API_KEY_FILE"]).read_text().strip())
            finally:
                process.terminate()
        assert process.returncode == 0
        subprocess.run([command[0], "doctor"], check=True, **inside)
        assert files_under(root / "opt") == installed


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
