"""A classifier in one file, which predicts and cannot learn.

The file is a first line that names its format, then MessagePack: settings, texts and whole
numbers. Reading it runs no code from it.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, overload
from zlib import crc32

import msgspec
import polars as pl

from stream_bayes.config import Config
from stream_bayes.engine.registration import record_of
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.models.classifier.calibrating import CALIBRATION
from stream_bayes.models.classifier.event_log import decode_settings, encode_settings
from stream_bayes.models.classifier.features import predicted_for
from stream_bayes.models.classifier.operator import ClassifierOperator
from stream_bayes.models.classifier.prediction import Prediction
from stream_bayes.models.classifier.replay import PackedTable, replica_of
from stream_bayes.models.classifier.replica import CLASSES, ENTRIES
from stream_bayes.models.classifier.scoring import SCORES
from stream_bayes.models.classifier.weights import RECENT, WEIGHTS
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database

_NAME, _FORMAT = b"stream-bayes classifier", b"1"
_TABLES = (CLASSES, ENTRIES, WEIGHTS, RECENT, CALIBRATION, SCORES)


class _Contents(msgspec.Struct):
    settings: bytes
    decimals: list[Literal[".", ","] | None]
    tables: dict[str, PackedTable]


class FrozenClassifier:
    """What `load` gives. Threads may share one."""

    def __init__(self, contents: _Contents) -> None:
        self._operator = ClassifierOperator(decode_settings(contents.settings))
        tables = {name: table.frame() for name, table in contents.tables.items()}
        self._replica, self._decimals = replica_of(self._operator, tables), contents.decimals
        self.classes = self._replica.active_classes()

    @overload
    def predict(self, features: Mapping[str, Any], top: int | None = None) -> Prediction: ...
    @overload
    def predict(
        self, features: Sequence[Mapping[str, Any]], top: int | None = None
    ) -> list[Prediction]: ...
    def predict(self, features: Any, top: int | None = None) -> Prediction | list[Prediction]:
        """As `Updater.predict`: for a dict of features, or a list of them."""
        operator = self._operator
        return predicted_for(
            features,
            lambda one: operator.predict(
                self._replica, operator.feature_values(one, self._decimals), top
            ),
        )


def load(file: str | PathLike[str]) -> FrozenClassifier:
    """Read a classifier that `freeze` wrote. It needs no store.

    >>> from tempfile import TemporaryDirectory
    >>> from stream_bayes import Classifier, Updater
    >>> updater = Updater({"kind": Classifier(label="kind", text="body")})
    >>> updater.update([{"body": "prize", "kind": "spam"}, {"body": "lunch", "kind": "ham"}])
    >>> with TemporaryDirectory() as folder:
    ...     updater.freeze("kind", f"{folder}/kind.model")
    ...     load(f"{folder}/kind.model").predict({"body": "A prize!"}).decision
    'spam'
    """
    with Path(file).open("rb") as opened:
        line = opened.readline(100)
        if not line.startswith(_NAME):
            raise InputError(f"{file} is no frozen classifier. `stream-bayes freeze` writes one.")
        found, _, checksum = line.removeprefix(_NAME).strip().partition(b" ")
        if found.isdigit() and found != _FORMAT:
            raise InputError(f"{file} is from a newer release. Upgrade stream-bayes.")
        body = opened.read()
    damaged = InputError(
        f"{file} is damaged or cut short. Copy it again, or freeze the model anew."
    )
    if checksum != b"%08x" % crc32(body):
        raise damaged
    try:
        return FrozenClassifier(msgspec.msgpack.decode(body, type=_Contents))
    except (msgspec.DecodeError, ValueError, IndexError, pl.exceptions.PolarsError) as error:
        raise damaged from error


def frozen(config: Config, database: Database, name: str) -> bytes:
    """The file's contents, from one snapshot of the store."""
    if not isinstance(operator := config.operator(name), ClassifierOperator):
        raise ConfigError(f'"{name}" is no classifier, so it can\'t be frozen.')
    with database.reading() as connection:
        record = record_of(connection, config, name)
        counts = StoredCounts(connection, record.id if record else 0)
        tables = {table: PackedTable.of(counts.totals(table)) for table in _TABLES}
    if not tables[CLASSES].key:
        raise ConfigError(f'"{name}" has learned nothing yet. `run` its config first.')
    contents = _Contents(encode_settings(operator.settings), config.decimals_of(name), tables)
    body = msgspec.msgpack.encode(contents)
    return b"%b %b %08x\n%b" % (_NAME, _FORMAT, crc32(body), body)
