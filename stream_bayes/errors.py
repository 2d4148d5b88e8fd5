"""The exceptions that stream-bayes raises. Each message says where, what, and the way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class StreamBayesError(Exception):
    """Every error of this package."""


class ConfigError(StreamBayesError, ValueError):
    """A flag, key or argument is wrong.

    >>> from stream_bayes import Rate
    >>> Rate(sucess="converted")
    Traceback (most recent call last):
    stream_bayes.errors.ConfigError: sucess: ... Did you mean "success"?
    """


class InputError(StreamBayesError, ValueError):
    """The events can't be read as they are. Nothing of the batch was counted.

    >>> from stream_bayes import Rate, Updater
    >>> Updater({"signup": Rate(success="converted")}).update("events.csv")
    Traceback (most recent call last):
    stream_bayes.errors.InputError: events: give dicts or a frame, not str.
    """


class LimitError(InputError):
    """The input is past a stated limit."""


class SourceError(StreamBayesError):
    """A source can't be read, and waiting won't help."""


class StoreError(StreamBayesError):
    """The store can't be used, and waiting won't help."""


class UnavailableError(StreamBayesError):
    """A broker, registry or database is away or full. The same call may work later."""


@contextmanager
def prefixed(prefix: str, *kinds: type[Exception]) -> Iterator[None]:
    """Say where an error arose: put `prefix` before the message of any error of these kinds."""
    try:
        yield
    except kinds as error:
        error.args = (f"{prefix}{error}",)
        raise


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest known name, or else some that exist."""
    by_folded = {name.casefold(): name for name in known}
    if nearest := get_close_matches(word.casefold(), by_folded, n=1):
        return f' Did you mean "{by_folded[nearest[0]]}"?'
    return f" There are: {some_of(sorted(by_folded.values()))}." if by_folded else ""


def some_of(names: list[str], most: int = 12) -> str:
    """Names for a message, quoted, and cut short when there are many."""
    shown = ", ".join(f'"{name}"' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def excerpt(text: str, most: int) -> str:
    """Text for a message, on one line, and cut short when it is long."""
    line = " ".join(text[: 2 * most].split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
