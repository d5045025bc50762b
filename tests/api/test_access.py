"""Keys, origins and hosts, and what never reaches a log."""

import httpx
import pytest
from fastapi.testclient import TestClient

from scanside import Client, SetupError
from scanside.api.app import create_app
from scanside.serving.service import Service
from tests.api.wire import DATA, detail
from tests.servers import until
from tests.serving.stand_in import JOBS


def in_process(base_url):
    return TestClient(create_app(Service(jobs=JOBS)), base_url=base_url)


def test_a_key_guards_everything_but_health_and_the_pages(site):
    site(api_key="sesame")
    with in_process("https://mri.example.org") as client:
        for wrong in ({}, {"authorization": "Bearer sesam"}, {"authorization": b"Bearer \xff"}):
            reply = client.post("/v1/slow", files=DATA, headers=wrong)
            assert "sesame" not in detail(reply, 401) and reply.headers["www-authenticate"] == "Bearer"
        for path in ("/metrics", "/v1/models", "/v1/requests/a", "/unknown"):
            detail(client.get(path), 401)
        assert client.get("/health/live").json()["key_required"] is True
        assert client.get("/openapi.json").status_code == 200
        assert (
            client.post("/v1/slow", files=DATA, headers={"authorization": "bearer sesame"}).content == b"abc"
        )


@pytest.mark.parametrize(
    ("settings", "headers", "status"),
    [
        ({}, {}, 403),
        ({}, {"x-forwarded-proto": "http"}, 403),
        ({}, {"x-forwarded-proto": "https"}, 200),
        ({}, {"host": "localhost:8000"}, 200),
        ({"plain_http": True}, {}, 200),
    ],
)
def test_scans_cross_a_network_in_the_clear_only_where_the_site_says_so(site, settings, headers, status):
    site(api_key="sesame", **settings)
    with in_process("http://192.0.2.7") as client:
        client.headers.update(headers | {"authorization": "Bearer sesame"})
        assert client.post("/v1/slow", files=DATA).status_code == client.get("/").status_code == status
        assert client.get("/health/live").status_code == client.get("/metrics").status_code == 200


def test_a_proxy_on_this_machine_does_not_hide_that_it_was_called_in_the_clear(site):
    site(api_key="sesame")
    with in_process("http://localhost") as client:
        for scheme, status in ("http", 403), ("https", 200):
            headers = {"host": "mri.example.org", "x-forwarded-proto": scheme}
            assert client.get("/", headers=headers).status_code == status


def test_the_client_sends_neither_key_nor_scan_to_a_service_that_wants_tls(site, monkeypatch):
    site(api_key="sesame")
    sent = []
    with in_process("http://192.0.2.7") as service:

        def relay(_, request):
            sent.append((request.method, request.headers.get("authorization")))
            reply = service.request(request.method, request.url.path)
            return httpx.Response(reply.status_code, headers=dict(reply.headers), content=reply.content)

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", relay)
        with pytest.raises(SetupError, match="SCANSIDE_TLS_CERT"), Client("http://192.0.2.7") as client:
            client.fit_t1rho(b"scan")
    assert sent == [("GET", None)]


def test_without_a_key_it_refuses_an_address_that_is_not_loopback():
    with in_process("http://192.0.2.7") as client:
        assert "SCANSIDE_API_KEY" in detail(client.get("/metrics", headers={"host": "localhost"}), 403)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://elsewhere.example"},
        {"origin": "null"},
        {"host": "localhost:8000", "origin": "http://localhost:3000"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"host": "rebound.example:8000", "origin": "http://rebound.example:8000"},
        {"host": "localhost.rebound.example"},
        {"host": "rebound", "origin": "http://rebound"},
    ],
)
def test_a_page_from_elsewhere_cannot_use_it(client, headers):
    reply = client.post("/v1/slow", files=DATA, headers=headers)
    detail(reply, 403)
    assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "localhost:8000", "origin": "http://localhost:8000"},
        {"host": "[::1]:8000", "origin": "http://[::1]:8000", "sec-fetch-site": "same-origin"},
        {"host": "upstream"},
    ],
)
def test_its_own_page_and_a_local_proxy_can(client, headers):
    assert client.post("/v1/slow", files=DATA, headers=headers).content == b"abc"


def test_a_request_id_is_kept_only_when_it_is_plain(client):
    assert client.get("/v1/models", headers={"x-request-id": "exam-7"}).headers["x-request-id"] == "exam-7"
    assert len(client.get("/v1/models", headers={"x-request-id": "<b> x"}).headers["x-request-id"]) == 32


def test_nothing_that_a_request_holds_reaches_logs_or_metrics(client, stand_in):
    name = "DOE_JANE"
    files, headers = {"data": (f"{name}.dcm", name.encode())}, {"authorization": f"Bearer {name}"}
    client.get(f"/{name}?{name}=1", headers=headers)
    client.get(f"/v1/requests/{name}", headers=headers)
    for fields in ({}, {name: "1"}, {"seconds": name}, {"fault": "input"}):
        client.post("/v1/slow", files=files, data=fields, headers=headers)
    reply = client.post("/v1/slow", files=files, data={"fault": "bug"}, headers={"x-request-id": "last"})

    assert name not in detail(reply, 500)
    until(lambda: any(line.get("status") == 500 for line in stand_in.log()))
    fault = next(line for line in stand_in.log() if line["level"] == "error" and line["request_id"] == "last")
    assert fault["error"] == "KeyError" and fault["stack"][-1].endswith("solve")
    assert name not in stand_in.output() + client.get("/metrics").text
    assert len(stand_in.log()) == len(stand_in.output().splitlines())


def test_telemetry_stays_off_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    # FastAPI would refuse this endpoint at start-up, if it looked at it.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "not a URL")
    with in_process("http://localhost") as client:
        assert client.post("/v1/slow", files=DATA).content == b"abc"
