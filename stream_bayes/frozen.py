"""A classifier in one file, which predicts and cannot learn.

The file is a first line that names its format, then MessagePack: settings, texts and whole
numbers. Reading it runs no code from it. Words and categories may be private, so it has a salted
hash in place of each.
"""

import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import blake2b
from os import PathLike
from pathlib import Path
from typing import Any, Literal, overload
from zlib import crc32

import msgspec
import polars as pl

from stream_bayes.engine.reporter import Reporter
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.models.classifier import replica
from stream_bayes.models.classifier.event_log import PackedTable, decode_settings, encode_settings
from stream_bayes.models.classifier.prediction import Prediction, Predictor, predicted_for
from stream_bayes.models.classifier.replica import CLASSES, ENTRIES, RECENT, WEIGHTS
from stream_bayes.models.classifier.runtime import ClassifierRuntime
from stream_bayes.models.classifier.schema import TABLES_PER_WIDTH, FeatureSchema

_NAME, _FORMAT = b"stream-bayes classifier", 3
_TABLES = (CLASSES, ENTRIES, WEIGHTS, RECENT, replica.CALIBRATION, replica.SCORES)
_KEY_PARTS = {
    ENTRIES: r"^()(\d+\t.*)(\t[^\t]*)$",
    WEIGHTS: r"^()(\d+\t.*)()$",
    RECENT: r"^(\d+\t[^\t]*\t)(\d+\t.*)()$",
}
"""For the tables whose keys name an entry: what comes before it, the entry, and the rest."""


class _Contents(msgspec.Struct):
    settings: bytes
    decimals: list[Literal[".", ","] | None]
    tables: dict[str, PackedTable]
    salt: bytes = b""
    """Format 1 has none, and holds its values as text."""
    even: bool = True
    """Formats 1 and 2 smooth all classes alike, and have one width of bin."""


class FrozenClassifier:
    """What `load` gives. Threads may share one."""

    def __init__(self, contents: _Contents) -> None:
        operator = decode_settings(contents.settings)
        schema, salt = operator.schema, contents.salt
        tables = ((name, table.frame()) for name, table in sorted(contents.tables.items()))
        counts = replica.ClassifierReplica(schema, tables)
        hashed = partial(_hashed, schema=schema, salt=salt) if salt else None
        self.classes = counts.active_classes()
        self._read = partial(operator.feature_values, decimals=contents.decimals)
        self._predictor = Predictor(counts, operator.settings, hashed, contents.even)

    @overload
    def predict(self, features: Mapping[str, Any], top: int | None = None) -> Prediction: ...
    @overload
    def predict(
        self, features: Sequence[Mapping[str, Any]], top: int | None = None
    ) -> list[Prediction]: ...
    @overload
    def predict(self, features: Any, top: int | None = None) -> Any: ...
    def predict(self, features: Any, top: int | None = None) -> Any:
        """As `Updater.predict`: for a dict of features, a list of them, or a frame."""
        return predicted_for(features, self._read, self._predictor.predict, top)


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
        if found.isdigit() and int(found) > _FORMAT:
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


def frozen(reporter: Reporter, name: str) -> bytes:
    """The file's contents, from one snapshot of the store."""
    runtime = reporter.runtime(name, ClassifierRuntime, "it can't be frozen")
    operator = runtime.operator
    runtime.refresh()  # It learns the numbers that its features are stored under.
    with runtime.snapshot() as snapshot:
        tables = {table: snapshot.counts.totals(table) for table in _TABLES}
    if tables[CLASSES].is_empty():
        raise ConfigError(f'"{name}" has learned nothing yet. `run` its config first.')
    if runtime.replica.lacks_other_labels():
        raise ConfigError(f'"{name}" has had labels of only one class. See `default_label`.')
    salt = secrets.token_bytes(16)
    for table, pattern in _KEY_PARTS.items():
        tables[table] = _with_hashed_keys(tables[table], pattern, operator.schema, salt)
    packed = {table: PackedTable.of(rows) for table, rows in tables.items()}
    contents = _Contents(encode_settings(operator), runtime.model.decimals, packed, salt, False)
    body = msgspec.msgpack.encode(contents)
    return b"%b %d %08x\n%b" % (_NAME, _FORMAT, crc32(body), body)


def _with_hashed_keys(
    rows: pl.DataFrame, pattern: str, schema: FeatureSchema, salt: bytes
) -> pl.DataFrame:
    """Sorted anew, since the order of the words would hint at them."""
    before, entries, after = rows["key"].str.extract_groups(f"(?s){pattern}").struct.unnest()
    hashed = pl.Series("", [one and _hashed(one, schema, salt) for one in entries], pl.String)
    return rows.with_columns(key=(before + hashed + after).fill_null(rows["key"])).sort("key")


def _hashed(entry: str, schema: FeatureSchema, salt: bytes) -> str:
    """The prior's stays as it is, and so does a number's bin, since it is read as a number."""
    table = entry.partition("\t")[0]
    if table == entry or int(table) % TABLES_PER_WIDTH in schema.numbering[schema.first_number :]:
        return entry
    return f"{table}\t{blake2b(entry.encode(), digest_size=10, key=salt).hexdigest()}"
