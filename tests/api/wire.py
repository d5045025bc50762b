"""Requests sent by hand, for what a well-behaved client will not do."""

import http.client
import socket

import httpx
from prometheus_client.parser import text_string_to_metric_families

DATA = {"data": ("a", b"abc")}


def form(files=DATA, **fields):
    """`(headers, body)` of a multipart request."""
    request = httpx.Request("POST", "http://localhost", files=files, data=fields)
    return {"content-type": request.headers["content-type"]}, request.read()


def open_request(server, path, headers, body, *, length=None):
    """A socket on which a POST has been sent, with only `body` of the `length` that it declares."""
    connection = socket.create_connection(server.address, timeout=60)
    headers = {"host": "localhost", "content-length": length or len(body)} | headers
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
    return connection


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


def detail(response, status):
    """The message of an error reply, once its form is checked."""
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    problem = response.json()
    assert (problem["status"], problem["request_id"]) == (status, response.headers["x-request-id"])
    return problem["detail"]


def metric(client, name, **labels):
    """The sum of a metric's samples that have these labels."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def progress(client, request_id):
    return client.get(f"/v1/requests/{request_id}").json()
