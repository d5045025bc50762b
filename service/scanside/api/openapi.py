"""The OpenAPI description of a job's form, made from its options model."""

from typing import Any

from scanside.api.envelope import REQUEST_ID_PATTERN
from scanside.api.kept import KEPT_S
from scanside.api.problems import MEDIA_TYPE, Problem
from scanside.jobs.job import Job

_FILE: dict[str, Any] = {"type": "string", "format": "binary"}
_PROBLEMS = {
    401: "The key is missing or wrong.",
    403: "The request came from another site's page, names another host, or crossed a network without TLS.",
    408: "The upload stalled.",
    410: "The result is no longer kept, or is on another replica.",
    413: "The request is past a size limit.",
    422: "The content is wrong; `detail` names the field, the cause and the remedy.",
    503: "The service is full or shutting down. Try again after `Retry-After` seconds.",
    504: "The deadline passed.",
}
ALSO_FORMATS = ("json", "npz")
"""These take no memory beside the result's own."""
_HEADERS = {
    "X-Request-ID": (
        {"type": "string", "pattern": REQUEST_ID_PATTERN},
        "Names the request in the log and at `/v1/requests/{request_id}`.",
    ),
    "X-Timeout-S": ({"type": "integer", "minimum": 1}, "Shortens the deadline."),
    "X-Also-Format": (
        {"type": "string", "enum": list(ALSO_FORMATS)},
        "Gives the result in this format too: the reply is then a zip with a folder for each format.",
    ),
    "X-Keep-Result": (
        {"type": "boolean"},
        f"Keeps the result in memory for up to {KEPT_S} s, given room. The reply's `X-Result` names it.",
    ),
}
_ANY_FILE = {"description": "The result in `format`.", "content": {"*/*": {}}}
SECURITY_SCHEMES = {"key": {"type": "http", "scheme": "bearer"}}


def problem_responses(*statuses: int) -> dict[str, Any]:
    """The part of an operation that lists these errors and the key."""
    content = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    responses = {str(status): {"description": _PROBLEMS[status], "content": content} for status in statuses}
    return {"responses": responses, "security": [{"key": []}, {}]}


def job_operation(job: Job, *, any_format: bool = False) -> dict[str, Any]:
    """The operation for a job's form. With `any_format`, its reply may have any media type."""
    required, *_ = job.parts
    options = job.options.model_json_schema()["properties"]
    fields = {name: _as_form_field(schema) for name, schema in options.items()}
    files = {name: _FILE | {"description": meaning} for name, meaning in job.parts.items()}
    files[required] = {"type": "array", "items": _FILE, "description": job.parts[required]}
    form = {
        "type": "object",
        "properties": files | fields,
        "required": [required],
        "additionalProperties": False,
    }
    operation = problem_responses(*sorted(_PROBLEMS.keys() - {410}))
    if any_format:
        operation["responses"]["200"] = _ANY_FILE
    return operation | {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}},
        "parameters": [
            {"name": name, "in": "header", "schema": schema, "description": meaning}
            for name, (schema, meaning) in _HEADERS.items()
        ],
    }


def result_operation() -> dict[str, Any]:
    """The operation that fetches a kept result."""
    operation = problem_responses(401, 403, 410, 413, 422, 503, 504)
    operation["responses"]["200"] = _ANY_FILE
    return operation


def _as_form_field(schema: dict[str, Any]) -> dict[str, Any]:
    """A form has no null and no nesting: a field is left out, and lists and tables are typed as text."""
    first, *others = [kind for kind in schema.get("anyOf", [schema]) if kind.get("type") != "null"]
    plain = not others and first.get("type") in ("string", "number", "integer", "boolean")
    field = dict(first) if plain else {"type": "string"}
    field["description"] = schema.get("description", "")
    if plain and schema.get("default") is not None:
        field["default"] = schema["default"]
    return field
