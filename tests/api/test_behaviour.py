"""Overload, deadlines, clients that stall or leave, and shutdown, against a real server."""

import signal
import socket
from contextlib import ExitStack

import httpx
import psutil

from tests.api.wire import DATA, detail, form, metric, open_request, progress, reply_on
from tests.servers import running, until
from tests.serving.stand_in import COMMAND


def start(server, client, request_id, seconds=600):
    headers, body = form(seconds=seconds)
    connection = open_request(server, "/v1/slow", headers | {"x-request-id": request_id}, body)
    until(lambda: progress(client, request_id)["state"] in ("queued", "running"))
    return connection


def start_first(server, client, request_id, seconds):
    """Returns once it has the workers, so that no later request can get ahead of it."""
    connection = start(server, client, request_id, seconds)
    until(lambda: (seen := progress(client, request_id))["done"] or seen["state"] == "unknown")
    return connection


def wait_until_idle(client):
    until(lambda: metric(client, "scanside_memory_claimed_bytes") == 0, timeout_s=60)


def test_a_full_queue_gives_503_while_urgent_work_and_health_go_on(client, stand_in):
    with ExitStack() as connections:
        for name in "abc":
            connections.enter_context(start(stand_in, client, name))
        refusal = client.post("/v1/slow", files={"data": bytes(7 * 2**20)})
        assert "full" in detail(refusal, 503) and int(refusal.headers["retry-after"]) >= 1
        assert client.post("/v1/urgent", files=DATA, data={"seconds": 0.03}).content == b"abc"
        assert client.get("/health/ready").status_code == 200
        assert progress(client, "c")["state"] == "queued"
    wait_until_idle(client)
    assert client.post("/v1/slow", files=DATA).content == b"abc"


def test_progress_follows_a_request_until_its_client_leaves(client, stand_in):
    stopped = metric(client, "scanside_requests_total", outcome="stopped")
    with start(stand_in, client, "watched"):
        until(lambda: progress(client, "watched")["done"] > 2)
        seen = progress(client, "watched")
        assert (seen["state"], seen["stage"], seen["recognised"]) == ("running", "sleep", {"files": 1})
        assert seen["done"] < seen["total"]
    wait_until_idle(client)
    assert progress(client, "watched")["state"] == "unknown"
    assert metric(client, "scanside_requests_total", outcome="stopped") == stopped + 1


def test_progress_counts_the_bytes_of_an_upload(client, stand_in):
    headers, body = form()
    with open_request(stand_in, "/v1/slow", headers | {"x-request-id": "up"}, body[:20], length=len(body)):
        seen = until(lambda: (now := progress(client, "up"))["done"] and now)
    assert (seen["state"], seen["done"], seen["total"]) == ("receiving", 20, len(body))
    wait_until_idle(client)


def test_a_deadline_ends_a_request_that_is_still_queued(client, stand_in):
    with start(stand_in, client, "a"), start(stand_in, client, "b"):
        assert "deadline" in detail(client.post("/v1/slow", files=DATA, headers={"x-timeout-s": "1"}), 504)
    wait_until_idle(client)


def test_clients_that_stall_are_dropped_and_their_memory_freed(client, stand_in):
    headers, body = form()
    with (
        open_request(stand_in, "/v1/slow", headers, body[:20], length=len(body)) as mid_upload,
        open_request(stand_in, "/v1/slow", *form({"data": bytes(2**20)}, repeat=200)),  # Never reads.
        socket.create_connection(stand_in.address, timeout=60) as mid_headers,
    ):
        mid_headers.sendall(b"POST /v1/slow HTTP/1.1\r\nhost: loc")
        assert "nothing arrived" in detail(reply_on(mid_upload), 408)
        assert mid_headers.recv(1) == b""
        wait_until_idle(client)


def test_headers_without_end_are_refused(stand_in):
    with socket.create_connection(stand_in.address, timeout=60) as connection:
        connection.sendall(b"GET /health/live HTTP/1.1\r\nx-long: " + b"a" * 70_000)
        assert reply_on(connection).status_code == 400


def test_running_out_of_memory_is_a_503(client):
    assert "memory" in detail(client.post("/v1/slow", files=DATA, data={"fault": "memory"}), 503)


def test_it_listens_on_loopback_and_connects_to_nothing(client, stand_in):
    client.post("/v1/slow", files=DATA)
    sockets = psutil.Process(stand_in.process.pid).net_connections()
    assert {tuple(connection.laddr) for connection in sockets} == {("127.0.0.1", stand_in.address[1])}


def test_sigterm_turns_readiness_off_finishes_what_fits_and_turns_away_the_rest():
    with (
        running(COMMAND, drain_delay_s=2, drain_timeout_s=5) as server,
        httpx.Client(base_url=server.url) as client,
    ):
        headers, body = form()
        with (
            start_first(server, client, "short", seconds=1) as short,
            start(server, client, "endless") as endless,
            open_request(server, "/v1/urgent", headers, body[:20], length=len(body)) as uploading,
        ):
            server.process.send_signal(signal.SIGTERM)
            until(lambda: client.get("/health/ready").status_code == 503)
            assert client.get("/health/live").json()["status"] == "draining"
            uploading.sendall(body[20:])
            assert reply_on(uploading).content == reply_on(short).content == b"abc"
            assert "shutting down" in detail(reply_on(endless), 503)
        assert server.process.wait(30) == 0


def test_a_taken_port_stops_the_start_with_its_cause(stand_in):
    with running(wait=False, port=stand_in.address[1]) as second:
        assert second.process.wait(120) == 1
        assert "Cannot listen" in second.output() and "Traceback" not in second.output()
