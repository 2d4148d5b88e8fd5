"""Real servers and real processes, for tests and benchmarks."""

from tests.services.broker import Broker
from tests.services.ports import free_port
from tests.services.postgres import Postgres
from tests.services.product import Product
from tests.services.programs import require
from tests.services.topic import Topic
from tests.services.waiting import eventually

__all__ = ["Broker", "Postgres", "Product", "Topic", "eventually", "free_port", "require"]
