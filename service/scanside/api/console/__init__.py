"""The console page at `/`, and `/docs`. Both are static files that use the public API."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles

from scanside.jobs.catalog import JOBS
from scanside.report import colours

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    # The browser itself then refuses any other host, and any script that a file's text might smuggle in.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    # After an upgrade, cached modules must not meet new ones.
    "Cache-Control": "no-cache",
}


def mount(app: FastAPI) -> None:
    """Adds the pages and their files. None needs the key."""
    router = APIRouter(include_in_schema=False)
    router.get("/", name="console")(_page("index.html"))
    router.get("/docs", name="docs")(_page("docs.html"))
    router.get("/console/style.json")(_style)
    router.get("/console/samples/{job}.zip")(_sample)
    app.include_router(router)
    app.mount("/console", _Assets(directory=_STATIC))
    app.mount("/docs/swagger", _Assets(packages=[("fastapi_offline", "static")]))


def _page(name: str) -> Callable[[], Response]:
    return lambda: FileResponse(_STATIC / name, headers=_HEADERS)


def _style() -> dict[str, Any]:
    """The report's colours and titles, so that the page matches it."""
    uses = {"times": colours.TIMES, "field": colours.FIELD, "other": colours.OTHER}
    return {
        "colours": {use: colours.table(name).tolist() for use, name in uses.items()},
        "regions": colours.REGIONS,
        "layer": colours.LAYER,
        **{name: part for job in JOBS.values() for name, part in job.page_style().items()},
    }


def _sample(job: str) -> Response:
    if job not in JOBS or (sample := JOBS[job].sample()) is None:
        raise HTTPException(404)
    return Response(sample.zip, media_type="application/zip")


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers.update(_HEADERS)
        return response
