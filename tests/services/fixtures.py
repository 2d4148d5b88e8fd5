"""Servers and processes as pytest fixtures. Each xdist worker has servers of its own."""

from contextlib import ExitStack

import pytest

from tests.services import Broker, Postgres, Product


@pytest.fixture(scope="session")
def broker():
    """A test that stops it must start it again."""
    with Broker() as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    """A test that stops it must start it again."""
    with Postgres() as running:
        yield running


@pytest.fixture
def postgres_url(postgres):
    url = postgres.database()
    yield url
    postgres.drop(url)


@pytest.fixture
def product(tmp_path):
    """Starts stream-bayes processes in the test's folder, and kills them after the test."""
    with ExitStack() as stack:

        def start(*arguments, **options):
            process = stack.enter_context(Product(*arguments, **{"cwd": tmp_path, **options}))
            # pytest shows this when the test fails.
            stack.callback(lambda: print(f"--- stream-bayes {arguments}\n{process.err}"))
            return process

        yield start
