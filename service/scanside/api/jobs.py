"""`POST /v1/<job>` and `POST /v1/<job>/inspect`, for every job in the catalog, and `GET /v1/results`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from fastapi import FastAPI, Request
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from scanside.api.forms import IncomingForm
from scanside.api.kept import KeptResults
from scanside.api.openapi import ALSO_FORMATS, job_operation, result_operation
from scanside.api.problems import ClientLeftError, StalledError
from scanside.errors import InputError
from scanside.formats.files.outgoing import Encoded
from scanside.jobs.job import Job
from scanside.jobs.results import BaseResult
from scanside.options import quoted
from scanside.serving.service import Service
from scanside.serving.tickets import Ticket
from scanside.settings import settings

Reply = TypeVar("Reply")

_RECHECK_S = 0.1


class Inspection(BaseModel):
    """What a request's headers say, before any work."""

    recognised: dict[str, Any]
    """What the files turned out to be."""
    memory_bytes: int
    """The most that solving it would take, beside the upload."""


def add_job_routes(app: FastAPI, service: Service, job: Job, kept: KeptResults) -> None:
    """Adds the job's two routes."""

    async def solve(request: Request) -> Response:
        """Runs the job, and replies with its result."""

        def encode(result: BaseResult) -> tuple[BaseResult, Encoded]:
            return result, result.encode_with(also, ticket.run) if also else result.encode(run=ticket.run)

        if (also := request.headers.get("x-also-format")) not in (None, *ALSO_FORMATS):
            raise InputError(f"X-Also-Format: must be {' or '.join(ALSO_FORMATS)}.")
        ticket, form = await _receive(request, service, job)
        result, file = await _outcome(request, ticket, ticket.solve(*form.finish(), encode))
        reply, size_bytes = _Download(file), ticket.claim.upload_bytes + ticket.claim.working_bytes
        if request.headers.get("x-keep-result") == "true" and (name := kept.add(result, size_bytes)):
            reply.headers["x-result"] = name
        return reply

    async def inspect(request: Request) -> Inspection:
        """Reads the headers only, and says what the files are."""
        ticket, form = await _receive(request, service, job)
        prepared = await _outcome(request, ticket, ticket.inspect(*form.finish()))
        return Inspection(recognised=prepared.recognised, memory_bytes=prepared.memory_bytes)

    def post(path: str, name: str, endpoint: Callable[..., Any], **more: Any) -> None:
        app.add_api_route(path, endpoint, methods=["POST"], name=name, tags=[job.name], **more)

    post(f"/v1/{job.name}", job.name, solve, openapi_extra=job_operation(job, any_format=True))
    post(f"/v1/{job.name}/inspect", f"inspect_{job.name}", inspect, openapi_extra=job_operation(job))


def add_result_route(app: FastAPI, service: Service, kept: KeptResults) -> None:
    """Adds the route that writes a kept result."""

    @app.get("/v1/results/{name}/{format}", tags=["service"], openapi_extra=result_operation())
    async def result(request: Request, name: str, format: str) -> Response:
        """The result that a reply's `X-Result` names, in any format of its job."""
        if (found := kept.by_name.get(name)) is None:
            raise HTTPException(410, "name: no such result is kept here. Send the job again.")
        asked, size_bytes = found.as_asked_in(format), found.claim.upload_bytes
        ticket = service.admit(
            asked.job, door="http", upload_bytes=size_bytes, request_id=request.state.request_id
        )
        request.state.held.enter_context(ticket)
        return _Download(await asyncio.to_thread(asked.encode, run=ticket.run))


async def _receive(request: Request, service: Service, job: Job) -> tuple[Ticket, IncomingForm]:
    """Admits the request by its headers, and only then takes in its body."""
    if request.scope["query_string"]:
        name = quoted(next(iter(request.query_params), ""))
        raise InputError(
            f"{name}: options do not go in the URL. Send them as form fields, as `curl -F` does."
        )
    form = IncomingForm(job, request.headers.get("content-type", ""))
    ticket = service.admit(
        job,
        door="http",
        announced_bytes=int(request.headers.get("content-length", 0)),
        request_id=request.state.request_id,
        timeout_s=_timeout_s(request),
    )
    request.state.held.enter_context(ticket)
    request.state.held.enter_context(closing(form))
    if service.has_gpu and "x-keep-result" not in request.headers:  # A kept result would hold the memory.
        form.free_memory = await asyncio.to_thread(job.upload_memory, ticket.announced_bytes)
    stall_s = settings().stall_timeout_s
    while True:
        try:
            async with asyncio.timeout(stall_s):
                message = await request.receive()
        except TimeoutError:
            raise StalledError(f"request: nothing arrived for {stall_s:g} s. Send it again.") from None
        if message["type"] == "http.disconnect":
            raise ClientLeftError
        chunk = message.get("body", b"")
        ticket.count_received(len(chunk))
        form.feed(chunk)
        if not message.get("more_body"):
            return ticket, form


def _timeout_s(request: Request) -> int | None:
    if (text := request.headers.get("x-timeout-s")) is None:
        return None
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise InputError("X-Timeout-S: must be a whole number of seconds, at least 1.")
    return int(text)


async def _outcome(request: Request, ticket: Ticket, work: Future[Reply]) -> Reply:
    """Waits for the work, unless the client leaves or the deadline passes first."""
    loop = asyncio.get_running_loop()
    finished = loop.create_future()
    work.add_done_callback(lambda _: loop.call_soon_threadsafe(finished.set_result, None))
    left = asyncio.ensure_future(request.receive())
    try:
        while True:
            await asyncio.wait([finished, left], timeout=_RECHECK_S, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            if left.done():
                raise ClientLeftError
            ticket.check()
    finally:
        left.cancel()


class _Download(Response):
    """Sends a result's own memory, piece by piece, at the pace that the client reads it."""

    def __init__(self, file: Encoded) -> None:
        headers = {
            "content-length": str(file.size),
            "content-disposition": f'attachment; filename="{file.filename}"',
            "cache-control": "no-store",
        }
        super().__init__(headers=headers, media_type=file.media_type)
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for number, piece in enumerate(self._file.pieces()):
            if number:  # So that a long reply never holds the event loop from a shim.
                await asyncio.sleep(0)
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})
