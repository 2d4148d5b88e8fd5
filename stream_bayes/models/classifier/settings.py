"""The public settings of a classifier."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from stream_bayes import limits
from stream_bayes.errors import ConfigError
from stream_bayes.models.settings import Model, check_fields
from stream_bayes.settings import Names, about, listed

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

    label: str = field(metadata=about("The field with the true class", shapes_counts=True))
    text: Names | None = field(
        default=None, metadata=about("Fields to split into tokens", shapes_counts=True)
    )
    category: Names | None = field(
        default=None, metadata=about("Fields whose whole value counts", shapes_counts=True)
    )
    number: Names | None = field(
        default=None, metadata=about("Fields with numbers, to be binned", shapes_counts=True)
    )
    smoothing: float = field(
        default=0.1, metadata=about("The prior: a pseudo-count for each value in each class")
    )
    pairs: bool = field(
        default=False,
        metadata=about("Count pairs of categories and numbers too", shapes_counts=True),
    )
    key: str | None = field(
        default=None,
        metadata=about("The field that joins a late label to its features", shapes_counts=True),
    )
    costs: dict[str, dict[str, Cost]] = field(
        default_factory=dict,
        metadata=about("What a mistake costs, by truth and then by decision; others cost 1"),
    )
    weighted: bool = field(
        default=False,
        metadata=about("Start as naive Bayes, and learn how far to trust each count"),
    )
    forgetting: bool = field(
        default=False,
        metadata=about("Also count recent events apart, to follow drift. It implies `weighted`"),
    )
    abstain: Cost | None = field(
        default=None,
        metadata=about("What it costs to hand an event to a person, where a mistake costs 1"),
    )
    max_values: Annotated[int, msgspec.Meta(ge=1)] = field(
        default=1_000_000, metadata=about("The vocabulary stops growing at this many values")
    )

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
