"""The compose file, manifests, unit and alert rules, each checked by its own tool."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from scanside.settings import Settings
from tests.api.wire import DATA
from tests.servers import running, until
from tests.serving.stand_in import COMMAND

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
pytestmark = pytest.mark.external


def tool(*command, **more):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose(*arguments):
    return json.loads(tool("docker-compose", *arguments, "config", "--format", "json"))["services"]


def test_compose_gives_one_locked_down_service_on_loopback():
    ((name, service),) = compose().items()
    assert (name, service["read_only"], service["ports"][0]["host_ip"]) == ("scanside", True, "127.0.0.1")
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()


def test_compose_has_a_gpu_and_prometheus_as_options():
    services = compose("-f", "compose.yaml", "-f", "docker/compose.gpu.yaml", "--profile", "monitoring")
    assert set(services) == {"scanside", "prometheus"}
    assert services["scanside"]["build"]["args"] == {"EXTRAS": "gpu"}
    assert services["scanside"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"


def test_compose_keeps_the_spool_on_a_volume_that_prometheus_does_not_get():
    services = compose("-f", "compose.yaml", "-f", "docker/compose.dicom.yaml", "--profile", "monitoring")
    volumes = {volume["target"]: volume["source"] for volume in services["scanside"]["volumes"]}
    assert volumes["/var/lib/scanside/spool"] not in [v["source"] for v in services["prometheus"]["volumes"]]
    assert str(Path(services["scanside"]["environment"]["SCANSIDE_SITE"]).parent) in volumes
    assert [port["target"] for port in services["scanside"]["ports"]] == [8000, 11112]


def manifests(overlay):
    built = list(yaml.safe_load_all(tool("kustomize", "build", f"deploy/kubernetes/{overlay}")))
    for resource in built:
        kubernetes_validate.validate(resource, "1.33", strict=True)
    return {resource["kind"]: resource for resource in built}


def test_the_dicom_node_is_one_pod_with_a_lasting_disk():
    resources = manifests("dicom")
    deployment = resources["Deployment"]["spec"]
    assert "HorizontalPodAutoscaler" not in resources
    assert (deployment["replicas"], deployment["strategy"]) == (1, {"type": "Recreate"})
    claim = {"claimName": resources["PersistentVolumeClaim"]["metadata"]["name"]}
    assert {"name": "state", "persistentVolumeClaim": claim} in deployment["template"]["spec"]["volumes"]


@pytest.mark.parametrize(("overlay", "gpus"), [("base", None), ("gpu", 1)])
def test_the_manifests_are_valid_and_name_real_settings(overlay, gpus):
    resources = manifests(overlay)
    assert set(resources) == {"Deployment", "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget"}
    (container,) = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert container["image"].endswith("-gpu") == bool(gpus)
    assert {entry["name"].removeprefix("SCANSIDE_").lower() for entry in container["env"]} <= set(
        Settings.model_fields
    )


def test_the_systemd_unit_is_valid(tmp_path):
    unit = (ROOT / "deploy/scanside.service").read_text()
    (tmp_path / "scanside.service").write_text(
        unit.replace("/opt/scanside/bin", str(Path(sys.executable).parent))
    )
    checked = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "scanside.service"], capture_output=True, text=True
    )
    assert (checked.returncode, checked.stderr) == (0, "")


# Each series in promtool's notation, a value a minute: in a healthy service, and in one with every fault.
SERIES = {
    'up{job="scanside"}': ("1x20", "0x20"),
    "scanside_ready": ("1x20", "0x20"),
    'scanside_requests_total{outcome="ok"}': ("0+100x20", "0+100x20"),
    'scanside_requests_total{outcome="bad_input"}': ("0+50x20", "0x20"),
    'scanside_requests_total{outcome="busy"}': ("0+1x20", "0+10x20"),
    'scanside_requests_total{outcome="failed"}': ("0x20", "0x14 1x5"),
    'scanside_request_seconds_bucket{kind="shim",le="5"}': ("0+10x20", "0+5x20"),
    'scanside_request_seconds_bucket{kind="shim",le="10"}': ("0+10x20", "0+10x20"),
    'scanside_request_seconds_bucket{kind="shim",le="+Inf"}': ("0+10x20", "0+10x20"),
    'scanside_fit_status_total{status="failed"}': ("0+1x20", "0+50x20"),
    'scanside_voxels_total{kind="t1rho"}': ("0+1000x20", "0+1000x20"),
    "scanside_spool_undelivered": ("0x20", "1x20"),
    "scanside_gpu_temperature_celsius": ("60x20", "90x20"),
    "scanside_gpu_memory_used_bytes": ("50x20", "99x20"),
    "scanside_gpu_memory_total_bytes": ("100x20", "100x20"),
}


@pytest.mark.parametrize("faulty", [False, True])
def test_each_alert_fires_on_its_fault_and_not_without(tmp_path, faulty):
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    expectations = []
    for rule in group["rules"]:
        labels = rule["labels"] | ({"job": "scanside"} if rule["expr"].startswith("up") else {})
        alerts = [{"exp_labels": labels, "exp_annotations": rule["annotations"]}] if faulty else []
        expectations.append({"eval_time": "18m", "alertname": rule["alert"], "exp_alerts": alerts})
    series = [{"series": name, "values": values[faulty]} for name, values in SERIES.items()]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": expectations}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    assert "SUCCESS" in tool("promtool", "test", "rules", tmp_path / "test.yml")


def test_prometheus_accepts_its_configuration():
    assert "SUCCESS" in tool(
        "promtool", "check", "config", "--syntax-only", "deploy/prometheus/prometheus.yml"
    )


def test_the_metrics_pass_promtool_and_are_the_ones_that_the_alerts_name():
    with running(COMMAND) as server:
        httpx.post(f"{server.url}/v1/slow", files=DATA)
        until(lambda: any(line["message"] == "Job ended" for line in server.log()))
        metrics = httpx.get(f"{server.url}/metrics").text
    tool("promtool", "check", "metrics", input=metrics)
    named = set(re.findall(r"scanside_(?!gpu|spool)\w+", ALERTS.read_text()))
    assert {name for name in named if name not in metrics} == set()
