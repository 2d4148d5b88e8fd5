import pytest

from tests.services.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def command(product):
    """Runs a command to its end."""

    def run(*arguments, code=0, **options):
        process = product(*arguments, **options)
        assert process.wait() == code, process.err
        return process

    return run
