"""Forms: what is accepted, and what is refused before it costs anything."""

import gc
import random
import tracemalloc
from contextlib import suppress

import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from scanside.api.app import create_app
from scanside.api.forms import IncomingForm
from scanside.errors import InputError
from scanside.serving.service import Service
from tests.api.wire import DATA, detail, form, open_request, reply_on
from tests.serving.stand_in import JOBS, SLOW


def parse(headers, *chunks):
    parser = IncomingForm(SLOW, headers["content-type"])
    for chunk in chunks:
        parser.feed(chunk)
    return parser.finish()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.binary() | st.just(b"\r\n--\r\n"), min_size=1, max_size=4), st.integers(1, 90))
def test_files_survive_however_the_body_is_cut(contents, size):
    headers, body = form([("data", ("é.npy", content)) for content in contents], repeat="7")
    parts, options = parse(headers, *(body[start : start + size] for start in range(0, len(body), size)))
    assert [(upload.name, upload.content) for upload in parts["data"]] == [("é.npy", c) for c in contents]
    assert options.repeat == 7


def test_a_body_cut_short_anywhere_is_refused():
    headers, body = form(repeat="7")
    for length in range(len(body.rstrip())):
        with pytest.raises(InputError):
            parse(headers, body[:length])


def test_a_damaged_form_is_read_or_refused():
    headers, body = form(repeat="7")
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        damaged = bytearray(body)
        damaged[rng.randrange(len(body))] = rng.randrange(256)
        refused += 1
        with suppress(InputError):
            parse(headers, bytes(damaged))
            refused -= 1
    assert 400 < refused < 1000


def test_many_files_keep_their_order_and_nothing_reaches_the_disk(client, stand_in):
    contents = [b"%d," % index for index in range(1400)] + [random.Random(0).randbytes(3 * 2**20)]
    reply = client.post("/v1/slow", files=[("data", ("../../tmp/escape", content)) for content in contents])
    assert reply.content == b"".join(contents)
    assert not list((stand_in.folder / "tmp").iterdir())


def test_an_upload_of_unknown_length_is_served_within_the_limit(client):
    headers, body = form()
    assert client.post("/v1/slow", headers=headers, content=iter([body])).content == b"abc"
    headers, body = form({"data": bytes(9 * 2**20)})
    assert "MAX_UPLOAD_BYTES" in detail(client.post("/v1/slow", headers=headers, content=iter([body])), 413)


def test_an_option_may_come_from_a_text_file(client):
    assert client.post("/v1/slow", files=DATA | {"repeat": b"\xef\xbb\xbf2\r\n"}).content == b"abcabc"


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"files": DATA, "data": {"secnds": "1"}}, 422, "Did you mean seconds?"),
        ({"files": {"dat": b"abc"}}, 422, "Did you mean data?"),
        ({"files": DATA, "data": {"repeat": ["1", "2"]}}, 422, "repeat: given more than once"),
        ({"files": DATA, "data": {"seconds": "nan"}}, 422, "seconds: is NaN"),
        ({"files": DATA, "data": {"seconds": ""}}, 422, "seconds: "),
        ({"files": DATA, "params": {"seconds": "1"}}, 422, "do not go in the URL"),
        ({"files": {"data": (None, "maps.npz")}}, 422, "data=@FILE"),
        ({"json": {"data": []}}, 422, "multipart/form-data"),
        ({"files": DATA, "headers": {"x-timeout-s": "soon"}}, 422, "X-Timeout-S"),
        ({"files": DATA, "data": {"seconds": "0" * 70_000}}, 413, "seconds: is longer"),
        ({"files": [("data", b"")] * 1501}, 413, "SCANSIDE_MAX_FILES"),
        ({"files": DATA, "data": {"memory_bytes": 2**26}}, 413, "SCANSIDE_MEMORY_BUDGET_BYTES"),
    ],
)
def test_a_wrong_request_is_told_why_and_the_connection_goes_on(client, request_, status, words):
    assert words in detail(client.post("/v1/slow", **request_), status)
    assert client.post("/v1/slow", files=DATA).content == b"abc"


def test_a_declared_size_past_the_limit_is_refused_before_any_of_it_is_sent(stand_in):
    with open_request(stand_in, "/v1/slow", form()[0], b"", length=2**40) as connection:
        assert "8.0 MiB" in detail(reply_on(connection), 413)


def test_inspect_says_what_the_files_are_without_solving(client):
    reply = client.post("/v1/slow/inspect", files=DATA, data={"seconds": 600, "memory_bytes": 5})
    assert reply.json() == {"recognised": {"files": 1}, "memory_bytes": 5}


@pytest.mark.parametrize("fields", [{}, {"fault": "input"}, {"fault": "memory"}, {"seconds": "x"}])
def test_an_upload_is_freed_without_the_garbage_collector(fields):
    headers, body = form({"data": bytes(2**22)}, repeat="0", **fields)
    with TestClient(create_app(Service(jobs=JOBS)), base_url="http://localhost") as client:
        client.post("/v1/slow", files=DATA)
        gc.disable()
        tracemalloc.start()
        try:
            client.post("/v1/slow", headers=headers, content=body)
            client.post("/v1/slow", files=DATA)
            kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/api/forms.py")])
        finally:
            tracemalloc.stop()
            gc.enable()
    assert sum(trace.size for trace in kept.traces) < 2**20
