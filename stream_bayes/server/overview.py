"""The routes that tell what the models count, and which events they set aside."""

from fastapi import APIRouter, Request, Response

from stream_bayes.engine.overview import AllRejects, ModelDescription, all_rejects, describe_models
from stream_bayes.server.openapi import described
from stream_bayes.server.responses import json_response
from stream_bayes.server.service import service_of
from stream_bayes.store import catalog

routes = APIRouter()


@routes.get("/v1/models", **described(dict[str, ModelDescription]))
async def models(request: Request) -> Response:
    """Each model's kind, sources and settings, by its name."""
    return json_response(describe_models(service_of(request).config))


@routes.get("/v1/rejects", **described(AllRejects, errors=[503]))
async def rejects(request: Request) -> Response:
    """How many events were rejected and, for each model and reason, the field and a place."""
    service = service_of(request)

    def respond() -> Response:
        service.check_store_answers()
        with service.reporter.database.reading() as connection:
            records = catalog.records(connection).items()
            ids = {name: one.id for name, one in records if name in service.config.models}
            return json_response(all_rejects(connection, service.config, ids))

    return await service.read(respond)
