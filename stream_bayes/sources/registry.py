"""Avro schemas from a Schema Registry, by the id that each record carries."""

import json
import logging
import ssl
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from stream_bayes import limits
from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.events.avro import parsed_schema

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5
_SCHEMA_NOT_FOUND = 40403
_SCHEMAS_KEPT = 10_000


class Registry:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ConfigError("registry: write it as http://host:8081 or https://KEY:SECRET@host.")
        host = parts.netloc.rpartition("@")[2]
        self._url = f"{parts.scheme}://{host}{quote(parts.path.rstrip('/'), safe='/%')}"
        login = unquote(parts.username or ""), unquote(parts.password or "")
        self._login = login if parts.username else None
        self._tls = ssl.create_default_context()
        self._schemas: dict[int, Any] = {}

    def schema(self, schema_id: int) -> Any:
        """The parsed schema, or None if the registry has no valid Avro schema with this id."""
        if schema_id < 0:
            return None  # No registry has one, and they differ in how they say so.
        if schema_id not in self._schemas:
            if len(self._schemas) >= _SCHEMAS_KEPT:
                self._schemas.clear()
            entry = self._get(f"/schemas/ids/{schema_id}")
            is_avro = entry is not None and entry.get("schemaType", "AVRO") == "AVRO"
            self._schemas[schema_id] = self._parsed(schema_id, entry) if is_avro else None
        return self._schemas[schema_id]

    def _parsed(self, schema_id: int, entry: Any) -> Any:
        from fastavro.schema import SchemaParseException

        try:
            return parsed_schema([json.loads(one) for one in self._with_references(entry, set())])
        except (SchemaParseException, ValueError, LookupError, TypeError, RecursionError) as error:
            # A schema never changes, so stopping would stop every other producer's events for good.
            log.warning(
                "Schema %d is not valid Avro, so its records are rejected: %s", schema_id, error
            )
            return None

    def _with_references(self, entry: Any, seen: set[str]) -> list[str]:
        """The schema's text, after that of each schema whose types it uses."""
        schemas = []
        for reference in entry.get("references") or []:
            subject = quote(reference["subject"], safe="")
            path = f"/subjects/{subject}/versions/{int(reference['version'])}?deleted=true"
            if path not in seen:
                seen.add(path)
                schemas += self._with_references(self._get(path) or {}, seen)
        return [*schemas, entry["schema"]]

    def _get(self, path: str) -> dict[str, Any] | None:
        status, body = self._answer(path)
        if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            raise UnavailableError(f"the registry at {self._url} answers {status}.")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise SourceError(
                f"the registry at {self._url} refuses the login ({status}). "
                'Give it in the URL: registry = "https://${KEY}:${SECRET}@host".'
            )
        if status == HTTPStatus.OK and isinstance(body.get("schema"), str):
            return body
        # Any server can answer 404, so only the registry's own error code rejects a record.
        if status == HTTPStatus.NOT_FOUND and body.get("error_code") == _SCHEMA_NOT_FOUND:
            return None
        raise SourceError(
            f"{self._url} answers {status} to {path}, with no schema. Check the registry's URL."
        )

    def _answer(self, path: str) -> tuple[int, dict[str, Any]]:
        import httpx  # Most runs need no registry, and it is slow to import.

        content = b""
        try:
            with httpx.stream(
                "GET",
                self._url + path,
                headers={"Accept": "application/vnd.schemaregistry.v1+json, application/json"},
                auth=self._login,
                timeout=_TIMEOUT_SECONDS,
                follow_redirects=True,
                verify=self._tls,
            ) as response:
                for chunk in response.iter_bytes():
                    if len(content := content + chunk) > limits.RECORD_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(
                f"the registry at {self._url} doesn't answer: {str(error).rstrip('.')}."
            ) from None
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        return response.status_code, body if isinstance(body, dict) else {}
