"""Restarts under load, alone and behind nginx, and TLS."""

import getpass
import os
import ssl
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import httpx
import pytest

from benchmarks.loopback import essence, knee_call, one_slice, repeating, shim_call
from scanside import samples
from tests.servers import free_port, running, until

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.external
CALLS = [shim_call(one_slice()), knee_call(samples.knee((128, 128, 4)))]


def send(call, port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        return essence(*call.send(connection))


@contextmanager
def nginx(folder, port, replica_ports):
    """The shipped configuration, on free ports and in a folder of the test's."""
    site = (ROOT / "deploy/nginx.conf").read_text().replace("/dev/shm", str(folder))
    for shipped, free in zip((8000, 8001, 8002), (port, *replica_ports), strict=True):
        site = site.replace(f":{shipped};", f":{free};").replace(f":{shipped} ", f":{free} ")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; user {getpass.getuser()}; pid pid; error_log log; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {temporary}\n{site} }}")
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "log"]) as process:
        try:
            until((folder / "pid").exists, timeout_s=30)
            yield
        finally:
            process.terminate()


def test_a_rolling_restart_behind_nginx_fails_no_request(tmp_path):
    front, *ports = (free_port() for _ in range(3))
    with ExitStack() as stack:
        replicas = [stack.enter_context(running(port=port)) for port in ports]
        stack.enter_context(nginx(tmp_path, front, ports))
        expected = [send(call, ports[0]) for call in CALLS]
        answered = []

        def client(index):
            assert send(CALLS[index], front) == expected[index]
            answered.append(index)
            time.sleep(0.01)

        with repeating(lambda: client(0), lambda: client(0), lambda: client(1)):
            for replica, port in zip(replicas, ports, strict=True):
                until(lambda replica=replica: len(replica.log()) > 20)
                replica.process.terminate()
                assert replica.process.wait(30) == 0
                stack.enter_context(running(port=port))
    assert min(Counter(answered).values()) > 10


def test_sigterm_under_load_loses_no_accepted_request():
    with running(drain_delay_s=1) as server:
        port = server.address[1]
        expected, answers = send(CALLS[1], port), []

        def client():
            with suppress(ConnectionError):
                answers.append(send(CALLS[1], port))
            time.sleep(0.01)

        with repeating(*[client] * 8):
            until(lambda: len(answers) > 20)
            server.process.terminate()
            assert server.process.wait(30) == 0
        log = server.log()
    accepted = [line["outcome"] for line in log if "outcome" in line]
    assert accepted == ["ok"] * (1 + len(answers)) and all(answer == expected for answer in answers)
    assert next(line["requests"] for line in log if line["message"] == "Draining") > 0


def test_tls_is_turned_on_by_settings_and_the_health_check_follows(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    names = ["-subj", "/CN=scanside", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert]
    subprocess.run([*command, *names], check=True, capture_output=True)
    with running(tls_cert=cert, tls_key=key) as server:
        call, trust = CALLS[1], ssl.create_default_context(cafile=cert)
        reply = httpx.post(server.url + call.path, content=call.body, headers=call.headers, verify=trust)
        assert server.url.startswith("https://") and essence(reply.status_code, reply.content)[0] == 200
        with pytest.raises(httpx.TransportError):
            httpx.get(server.url.replace("https", "http") + "/health/live")
        variables = {"SCANSIDE_PORT": str(server.address[1]), "SCANSIDE_TLS_CERT": str(cert)}
        subprocess.run(
            [sys.executable, ROOT / "docker/healthcheck.py"], check=True, env=os.environ | variables
        )
