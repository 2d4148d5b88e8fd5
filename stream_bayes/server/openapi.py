"""The OpenAPI document. Its schemas come from the structs that the routes decode and encode."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from stream_bayes.models.kinds import KINDS
from stream_bayes.server.access import is_open
from stream_bayes.server.bodies import JSON, Problem

_REFERENCE = "#/components/schemas/{name}"
_COMPONENTS, _NAMES = "x-components", "x-names"
_ERRORS = {
    400: "A query parameter is unknown or repeated, or the body is not JSON",
    401: "The token is missing or wrong",
    403: "Another site's page or name is behind the request, and is not allowed",
    404: "There is no such model, source or file",
    413: "Past a limit of size, length or nesting",
    415: "The Content-Encoding is not gzip, deflate or zstd",
    422: "A field is wrong, or a post came to a server with no --store. Nothing was stored",
    429: "Too many posted events are yet to be counted. See Retry-After",
    503: "The store or a source is away. See Retry-After",
}


def described(
    gives: Any,
    *,
    takes: Any = None,
    names: str | None = None,
    errors: Sequence[int] = (),
    media: str = JSON,
) -> dict[str, Any]:
    """A route's keywords. `names` says what its `{name}` is one of."""
    schemas, components = msgspec.json.schema_components([gives, takes], ref_template=_REFERENCE)
    extra: dict[str, Any] = {_COMPONENTS: components, _NAMES: names}
    if takes is not None:
        extra["requestBody"] = {"required": True, "content": {JSON: {"schema": schemas[1]}}}
        errors = [413, 415, 422, *errors]
    if names is not None:
        errors = [404, 422, *errors]
    success = {"description": "Success", "content": {media: {"schema": schemas[0]}}}
    return {"openapi_extra": extra, "responses": {200: success, **_errors([400, *errors])}}


def document(app: FastAPI, names: Mapping[str, Sequence[str]], *, token: bool) -> dict[str, Any]:
    """The document, with this server's model and source names, and its token if it has one."""
    whole = get_openapi(title="stream-bayes", version=version("stream-bayes"), routes=app.routes)
    reports = [kind.operator.report_type for kind in KINDS.values()]
    reports += [variant for report in reports for variant in report.__subclasses__()]
    (_, *kinds), schemas = msgspec.json.schema_components(
        [Problem, *reports], ref_template=_REFERENCE
    )
    for path, operations in whole["paths"].items():
        for operation in operations.values():
            schemas |= operation.pop(_COMPONENTS)
            known = names.get(operation.pop(_NAMES, ""))
            for parameter in operation.get("parameters", ()):
                if known and parameter["name"] == "name":
                    parameter["schema"]["enum"] = list(known)
            if path.startswith("/v1/sources/"):
                operation["responses"] |= _errors([401, 403])  # It may have a write key.
            if not is_open(path):
                operation["responses"] |= _errors([401 if token else 403])
                operation["security"] = [{"token": []}] if token else []
    # msgspec knows no union of structs without tags.
    schemas["Report"]["properties"]["models"]["additionalProperties"] = {"anyOf": kinds}
    del schemas["ModelReport"], schemas["Row"]
    bearer = {"token": {"type": "http", "scheme": "bearer"}}
    return whole | {"components": {"schemas": schemas, "securitySchemes": bearer}}


def _errors(statuses: Sequence[int]) -> dict[str, Any]:
    content = {JSON: {"schema": {"$ref": _REFERENCE.format(name=Problem.__name__)}}}
    return {str(code): {"description": _ERRORS[code], "content": content} for code in statuses}
