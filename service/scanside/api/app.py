"""The HTTP door."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response

from scanside import __version__
from scanside.api import console
from scanside.api.envelope import Envelope
from scanside.api.jobs import add_job_routes, add_result_route
from scanside.api.kept import KeptResults
from scanside.api.openapi import SECURITY_SCHEMES
from scanside.api.problems import problem_response
from scanside.api.status import add_status_routes
from scanside.serving.keys import api_key
from scanside.serving.service import Service
from scanside.settings import settings


def create_app(service: Service | None = None, host: str | None = None) -> FastAPI:
    """The application, which starts and stops `service`. Its `host` decides whether it needs a key."""
    key = api_key(host or settings().host)
    service = service or Service()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service.start()
        yield
        await asyncio.to_thread(service.stop)

    app = _Application(
        title="scanside",
        summary="RF shimming and T1ρ mapping beside the MRI scanner",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,  # FastAPI's pages load their scripts from the internet.
        redoc_url=None,
        redirect_slashes=False,
        # Else a variable meant for another program would export URLs and exception texts.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _unknown_route},
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Envelope, service=service, key=key)
    kept = KeptResults(service.admission)
    for job in service.jobs.values():
        add_job_routes(app, service, job, kept)
        service.expected += [(job, job.options.parse(options)) for options in job.page_requests]
    add_result_route(app, service, kept)
    add_status_routes(app, service, key_required=key is not None)
    console.mount(app)
    return app


class _Application(FastAPI):
    def openapi(self) -> dict[str, object]:
        description = super().openapi()
        description["components"]["securitySchemes"] = SECURITY_SCHEMES
        return description


async def _unknown_route(request: Request, error: HTTPException) -> Response:
    if error.status_code in (404, 405):
        error.detail = "request: there is no such route, or not for this method. /docs lists the routes."
    return problem_response(error, request.state.request_id)
