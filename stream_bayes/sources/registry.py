"""Avro schemas from a Schema Registry, by the id that each record carries."""

import json
import logging
import re
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import httpx

from stream_bayes.errors import ConfigError, SourceError, UnavailableError
from stream_bayes.events.messages import parsed_schema
from stream_bayes.sources.http_client import HttpClient
from stream_bayes.waiting import Backoff

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5
_SCHEMA_NOT_FOUND = 40403
_SCHEMAS_KEPT = 10_000
_MOST_REFERENCES = 1_000
# A registry's replica may hear of a schema later than we get its first record.
_LAG_SECONDS = 3.0
_CONTEXT = re.compile(r":\.[^:]*:")


class Registry:
    def __init__(self, url: str, topic: str, cafile: str | None = None) -> None:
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
        self._topic, self._http = topic, HttpClient(_TIMEOUT_SECONDS, cafile)
        self._schemas: dict[tuple[int, str], Any] = {}
        self._missed_at: dict[tuple[int, str], float] = {}
        self._fetched_at = time.monotonic()

    def note_fetch(self) -> None:
        """New records have come. Ids that were unknown are asked for again, if these have them."""
        self._fetched_at = time.monotonic()

    def schema(self, schema_id: int, part: str = "value") -> Any:
        """The parsed schema of a "key" or "value", or None if no valid Avro one has this id."""
        key = schema_id, part
        if key in self._schemas:
            return self._schemas[key]
        # No registry has a negative id, and they differ in how they say so.
        if schema_id < 0 or (key in self._missed_at and self._missed_at[key] >= self._fetched_at):
            return None
        if len(self._schemas) + len(self._missed_at) >= _SCHEMAS_KEPT:
            self._schemas, self._missed_at = {}, {}
        # Each context numbers its own schemas, and the registry finds the context by the subject.
        path = f"/schemas/ids/{schema_id}?subject={self._topic}-{part}"
        entry = self._get(path)
        if entry is None and key not in self._missed_at:
            entry = self._get_again(path)
        if entry is None:
            self._missed_at[key] = time.monotonic()
            return None
        is_avro = entry.get("schemaType", "AVRO") == "AVRO"
        self._schemas[key] = self._parsed(schema_id, entry) if is_avro else None
        return self._schemas[key]

    def close(self) -> None:
        self._http.close()

    def _get_again(self, path: str) -> dict[str, Any] | None:
        """The wait counts from the fetch, so a thousand unknown ids wait no longer than one."""
        deadline = self._fetched_at + _LAG_SECONDS
        backoff = Backoff(first_seconds=0.25, longest_seconds=1)
        while True:
            time.sleep(min(backoff.failed(), max(deadline - time.monotonic(), 0)))
            is_last = time.monotonic() >= deadline
            if (entry := self._get(path)) or is_last:
                return entry

    def _parsed(self, schema_id: int, entry: Any) -> Any:
        from fastavro.schema import SchemaParseException

        try:
            return parsed_schema([json.loads(text) for text in self._with_references(entry, set())])
        except (SchemaParseException, ValueError, LookupError, TypeError, RecursionError) as error:
            # A schema never changes, so stopping would stop every other producer's events for good.
            log.warning(
                "Schema %d is not valid Avro, so its records are rejected: %s", schema_id, error
            )
            return None

    def _with_references(self, entry: Any, seen: set[str]) -> list[str]:
        """The schema's text, after that of each schema whose types it uses."""
        schemas = []
        context = _CONTEXT.match(entry.get("subject") or "")
        for reference in entry.get("references") or []:
            subject = reference["subject"]
            if context and not _CONTEXT.match(subject):
                subject = context[0] + subject
            subject = quote(subject, safe="")
            path = f"/subjects/{subject}/versions/{int(reference['version'])}?deleted=true"
            if path not in seen:
                seen.add(path)
                if len(seen) > _MOST_REFERENCES:
                    raise ValueError(f"it has over {_MOST_REFERENCES:,} references")
                schemas += self._with_references(self._get(path) or {}, seen)
        return [*schemas, entry["schema"]]

    def _get(self, path: str) -> dict[str, Any] | None:
        registry = f"the registry at {self._url}"
        accept = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        try:
            answer = self._http.request(
                "GET", self._url + path, headers=accept, auth=self._login, follow_redirects=True
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            why = str(error).rstrip(".")
            raise UnavailableError(f"{registry} doesn't answer: {why}.") from None
        if answer.is_transient_failure:
            raise UnavailableError(f"{registry} answers {answer.status}.")
        if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise SourceError(
                f"{registry} refuses the login ({answer.status}). "
                'Give it in the URL: registry = "https://${KEY}:${SECRET}@host".'
            )
        with suppress(ValueError, RecursionError):
            match answer.status, json.loads(answer.body):
                case HTTPStatus.OK, {"schema": str()} as entry:
                    return dict(entry)
                # Any server can answer 404, so only the registry's own code rejects a record.
                case HTTPStatus.NOT_FOUND, {"error_code": code} if code == _SCHEMA_NOT_FOUND:
                    return None
        raise SourceError(
            f"{self._url} answers {answer.status} to {path}, with no schema. "
            "Check the registry's URL."
        )
