"""Writing what a command made, never over something that is there."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stream_bayes.errors import ConfigError

STDOUT = Path("-")


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    if path == STDOUT:
        yield sys.stdout.buffer
        return
    try:
        with path.open("xb") as file:
            yield file
    except FileExistsError:
        raise ConfigError(f"output: {path} is there already. Name a new file.") from None
    except OSError as error:
        raise ConfigError(f"output: {path} can't be written: {error.strerror}.") from None
