from uuid import uuid4

import pytest

from tests.sources.kafka.reader import Reader


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def reader(client):
    """Opens readers of one store, and closes them after the test."""
    opened, defaults = [], {"client": client, "store_id": uuid4().hex}

    def open_reader(url, **options):
        opened.append(Reader(url, **defaults | options))
        return opened[-1]

    open_reader.store_id = defaults["store_id"]
    yield open_reader
    for each in opened:
        each.source.close()
