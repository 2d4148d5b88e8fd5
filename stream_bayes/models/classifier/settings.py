"""The public settings of a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import msgspec

from stream_bayes import limits
from stream_bayes.errors import ConfigError, did_you_mean
from stream_bayes.models.settings import Model, check_fields, duration
from stream_bayes.settings import Names, ShapesCounts, listed

Cost = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
FEATURE_KINDS = ("text", "category", "number")
DROPPED = "dropped"
_OF_LABELS = ("label", "key", "default_label", "label_within", "rename")


@dataclass(frozen=True, kw_only=True)
class Classifier(Model):
    """Naive Bayes over texts, categories and numbers, which keeps learning.

    >>> from stream_bayes import Updater
    >>> updater = Updater({"team": Classifier(label="team", text="subject")})
    >>> updater.update({"subject": "Refund my invoice", "team": "billing"})
    >>> updater.update({"subject": "Reset my password", "team": "security"})
    >>> updater.predict("team", {"subject": "Wrong invoice"}).decision
    'billing'
    """

    label: ShapesCounts[str]
    """The field with the true class."""
    text: ShapesCounts[Names | None] = None
    """Fields to split into tokens."""
    category: ShapesCounts[Names | None] = None
    """Fields whose whole value counts."""
    number: ShapesCounts[Names | None] = None
    """Fields with numbers, to be binned."""
    smoothing: float = 0.1
    """The prior: a pseudo-count for each value, in a class of mean size."""
    pairs: ShapesCounts[bool] = False
    """Count pairs of categories and numbers too."""
    key: ShapesCounts[str | None] = None
    """The field that joins a late label to its features."""
    default_label: str | int | bool | None = None
    """The label of a key that gets none within `label_within`. A later one corrects it."""
    label_within: str | None = None
    """How long a key waits for its label. It is kept that long, and then for `lateness`."""
    rename: dict[str, str | int | bool] = field(default_factory=dict)
    """Renames or merges classes for good, counted or to come: the new name by the old."""
    labels_of: str | None = None
    """Another classifier: learn from what is posted to it too, and be scored beside it."""
    costs: dict[str, dict[str, Cost]] = field(default_factory=dict)
    """What a mistake costs, by truth and then by decision; others cost 1."""
    weighted: bool | None = None
    """Start as naive Bayes, and learn how far to trust each count. It is on without `pairs`."""
    forgetting: bool = False
    """Also count recent events apart, to follow drift. It implies `weighted`."""
    abstain: Cost | None = None
    """What it costs to hand an event to a person, where a mistake costs 1."""
    max_values: Annotated[int, msgspec.Meta(ge=1)] = 1_000_000
    """The vocabulary stops growing at this many values."""

    def _check(self) -> None:
        super()._check()
        if not (self.text or self.category or self.number):
            raise ConfigError("text: name at least one field as text, category or number.")
        named: set[str] = set()
        for setting, name in named_fields(self):
            check_fields(**{setting: name})
            if name in named:
                raise ConfigError(f'{setting}: "{name}" is named twice. Give each field one job.')
            named.add(name)
        if not 1e-9 <= self.smoothing <= 1e9:
            raise ConfigError(
                "smoothing: give a number from 1e-9 to 1e9. The MLE, which has none, "
                "is always reported too."
            )
        self._check_labels()
        if self.pairs and is_weighted(self):
            raise ConfigError(
                "pairs: the weights of `weighted` and `forgetting` are for single values. "
                "Use them or `pairs`, not both."
            )
        paired = len(listed(self.category)) + len(listed(self.number))
        if self.pairs and not 2 <= paired <= limits.PAIRED_FEATURES:
            raise ConfigError(
                f"pairs: needs 2 to {limits.PAIRED_FEATURES} category or number fields, "
                f"and has {paired}."
            )

    def _check_labels(self) -> None:
        duration(self.label_within, "label_within")
        if self.default_label is not None and not self.label_within:
            raise ConfigError('default_label: say how long to wait first: label_within = "60d".')
        if self.label_within and not (self.key or self.labels_of):
            raise ConfigError("label_within: it needs `key`, the field by which a label comes.")

    def among(self, models: Mapping[str, Model]) -> Self:
        """A challenger takes its labels as the model that it challenges does."""
        if self.labels_of is None:
            return self
        champion = models.get(self.labels_of)
        if not isinstance(champion, Classifier) or champion.labels_of is not None:
            raise ConfigError(
                f'labels_of: "{self.labels_of}" is no classifier with labels of its own.'
                + ("" if champion else did_you_mean(self.labels_of, models))
            )
        shared: dict[str, Any] = {name: getattr(champion, name) for name in _OF_LABELS}
        for name, value in shared.items():
            if getattr(self, name) not in (None, {}, value):
                raise ConfigError(f'{name}: a challenger must have that of "{self.labels_of}".')
        return replace(self, **shared)


class Lineage(msgspec.Struct, frozen=True):
    """The features and class names that a model has had. It is part of the store's format."""

    tables: list[tuple[str, str]]
    """By the number that its counts are stored under: a feature's kind or `DROPPED`, and field."""
    rename: dict[str, str] = {}
    """By label, the class that it counts for."""
    has_default: bool = False
    """Whether the keys that wait for a label are listed by time."""

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> Self:
        """For a model that has only ever had these settings."""
        return cls([(kind, name) for kind in FEATURE_KINDS for name in listed(named.get(kind))])

    def under(self, settings: Classifier, rename: Mapping[str, str]) -> "Lineage":
        wanted = Lineage.of(vars(settings)).tables
        tables = [table if table in wanted else (DROPPED, table[1]) for table in self.tables]
        classes = dict(self.rename)
        for old, new in rename.items():
            if rename.get(new, new) != new:
                raise ConfigError(f'rename: "{new}" is renamed too. Give "{old}" its last name.')
            if old == new or classes.get(old) == classes.get(new, new):
                continue
            if old in classes:
                raise ConfigError(
                    f'rename: "{old}" is part of "{classes[old]}" by now. Rename that.'
                )
            target = new if classes.get(new) == old else classes.get(new, new)
            classes = {label: target if name == old else name for label, name in classes.items()}
            classes[old] = target
            classes.pop(target, None)
        tables += [table for table in wanted if table not in tables]
        return Lineage(tables, classes, has_default=settings.default_label is not None)


def is_weighted(model: Classifier) -> bool:
    return model.forgetting or (not model.pairs if model.weighted is None else model.weighted)


def named_fields(model: Classifier) -> list[tuple[str, str]]:
    """Each with the setting that names it."""
    settings = ("label", "key", *FEATURE_KINDS)
    return [(setting, name) for setting in settings for name in listed(getattr(model, setting))]
