"""Writing a command's output files without overwriting existing ones."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from stream_bayes.errors import ConfigError
from stream_bayes.store.sqlite import SUFFIXES, create_private

if TYPE_CHECKING:
    from stream_bayes.config import Config

STDOUT = Path("-")


def check_not_store_or_input(flag: str, path: Path | None, config: "Config") -> None:
    """Refuse to write to the config's store or input, even if that file does not exist yet."""
    from stream_bayes.sources import is_path
    from stream_bayes.sources.file.listing import Pattern

    if path is None or path == STDOUT:
        return
    real = os.path.realpath(path)
    if config.store and "://" not in config.store:
        store = os.path.realpath(config.store)
        if real in [store + suffix for suffix in (*SUFFIXES, "-journal")]:
            raise ConfigError(f"{flag}: {path} is a file of the store. Name another.")
    for url in (source.url for source in config.sources.values() if is_path(source.url)):
        pattern = Pattern(url)
        is_read = path.exists() and any(path.samefile(file.path) for file in pattern.files())
        if is_read or pattern.covers(real):
            raise ConfigError(f"{flag}: {path} is input, as {url} names it. Name another file.")


def check_may_hold_page(path: Path) -> None:
    """A page replaces only an earlier page, or an empty file."""
    if path.is_dir() or not path.parent.is_dir():
        raise ConfigError(f"html: {path} must be a file in a folder that exists.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            head = file.read(1_024)
        if not (head.startswith(b"<!doctype html>") and b"<title>stream-bayes</title>" in head):
            raise ConfigError(
                f"html: {path} is there already, and is no saved page. Name another file."
            )


@contextmanager
def new_file(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    if path == STDOUT:
        yield sys.stdout.buffer
        return
    try:
        with create_private(path) if private else path.open("xb") as file:
            yield file
    except FileExistsError:
        raise ConfigError(f"output: {path} is there already. Name a new file.") from None
    except OSError as error:
        raise ConfigError(f"output: {path} can't be written: {error.strerror}.") from None
