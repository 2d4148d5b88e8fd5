"""The public settings of a classifier."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from stream_bayes import limits
from stream_bayes.errors import ConfigError
from stream_bayes.models.settings import Model, check_fields
from stream_bayes.settings import Names, ShapesCounts, listed

Cost = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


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
    """The prior: a pseudo-count for each value in each class."""
    pairs: ShapesCounts[bool] = False
    """Count pairs of categories and numbers too."""
    key: ShapesCounts[str | None] = None
    """The field that joins a late label to its features."""
    costs: dict[str, dict[str, Cost]] = field(default_factory=dict)
    """What a mistake costs, by truth and then by decision; others cost 1."""
    weighted: bool = False
    """Start as naive Bayes, and learn how far to trust each count."""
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
        for setting, names in fields_by_setting(self).items():
            for name in listed(names):
                check_fields(**{setting: name})
                if name in named:
                    raise ConfigError(
                        f'{setting}: "{name}" is named twice. Give each field one job.'
                    )
                named.add(name)
        if not 1e-9 <= self.smoothing <= 1e9:
            raise ConfigError(
                "smoothing: give a number from 1e-9 to 1e9. The MLE, which has none, "
                "is always reported too."
            )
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


def is_weighted(model: Classifier) -> bool:
    return model.weighted or model.forgetting


def fields_by_setting(model: Classifier) -> dict[str, Names | None]:
    features = {"text": model.text, "category": model.category, "number": model.number}
    return {"label": model.label, "key": model.key, **features}
