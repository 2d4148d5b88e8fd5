"""Trying again when another worker changed what a transaction had read."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from stream_bayes.errors import UnavailableError
from stream_bayes.store.checkpoints import CheckpointMovedError

_Result = TypeVar("_Result")
_ATTEMPTS, _FIRST_PAUSE, _LONGEST_PAUSE = 100, 0.002, 0.25


def retried(attempt: Callable[[], _Result]) -> _Result:
    for failures in range(_ATTEMPTS):
        try:
            return attempt()
        except CheckpointMovedError:
            time.sleep(random.uniform(0, min(_FIRST_PAUSE * 2**failures, _LONGEST_PAUSE)))
    raise UnavailableError(f"other workers changed the model first, {_ATTEMPTS} times in a row")
