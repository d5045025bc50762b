"""Health, models, metrics, and the progress of a request."""

from typing import Any, Literal

from fastapi import APIRouter, FastAPI
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from starlette.responses import PlainTextResponse, Response

from scanside import __version__
from scanside.api.openapi import problem_responses
from scanside.errors import BusyError
from scanside.serving.lifecycle import Status
from scanside.serving.models import LoadedModel
from scanside.serving.service import Service
from scanside.serving.tickets import State


class Health(BaseModel):
    """The reply of both health routes."""

    status: Status
    key_required: bool


class Models(BaseModel):
    """The software's version and its trained models."""

    version: str
    models: list[LoadedModel]


class Progress(BaseModel):
    """How far a request has come."""

    state: Literal["unknown", State] = "unknown"
    stage: str | None = None
    done: int = 0
    """Of the stage's tiles; while `receiving`, of the upload's bytes."""
    total: int = 0
    recognised: dict[str, Any] | None = None


def add_status_routes(app: FastAPI, service: Service, key_required: bool) -> None:
    """Adds the routes that run no job."""
    router = APIRouter(tags=["service"])
    unhealthy: dict[int | str, dict[str, Any]] = {503: {"model": Health}}
    guarded = problem_responses(401, 403)

    def health(response: Response, *, healthy: bool) -> Health:
        response.status_code = 200 if healthy else 503
        return Health(status=service.status, key_required=key_required)

    @router.get("/health/live", responses=unhealthy)
    async def live(response: Response) -> Health:
        """200 unless only a restart can help."""
        return health(response, healthy=service.status != "failed")

    @router.get("/health/ready", responses=unhealthy)
    async def ready(response: Response) -> Health:
        """200 from when the models are loaded and the kernels are warm, until it starts to shut down."""
        return health(response, healthy=service.status == "ready")

    @router.get("/v1/models", openapi_extra=problem_responses(401, 403, 503))
    async def models() -> Models:
        """The trained models in use, each with its card and its device."""
        if not service.models:
            raise BusyError("The service is still loading its models. Try again shortly.")
        return Models(version=__version__, models=service.models)

    @router.get("/v1/requests/{request_id}", openapi_extra=guarded)
    async def progress(request_id: str) -> Progress:
        """How far the job sent with this `X-Request-ID` has come; `unknown` before it and after it."""
        for ticket in reversed(service.tickets):
            if ticket.request_id == request_id and (state := ticket.state) != "done":
                stage, done, total = ticket.progress
                known = ticket.recognised
                return Progress(state=state, stage=stage or None, done=done, total=total, recognised=known)
        return Progress()

    @router.get("/metrics", response_class=PlainTextResponse, openapi_extra=guarded)
    def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.include_router(router)
