"""Running MLE and MAP estimates over event streams, counted exactly once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_bayes.errors import (
    ConfigError,
    InputError,
    SourceError,
    StoreError,
    StreamBayesError,
    UnavailableError,
)

if TYPE_CHECKING:
    from stream_bayes.models.classifier import Classifier, Prediction
    from stream_bayes.models.experiment import Experiment
    from stream_bayes.models.rate import Rate
    from stream_bayes.report import Report
    from stream_bayes.updater import Updater

__all__ = [
    "Classifier",
    "ConfigError",
    "Experiment",
    "InputError",
    "Prediction",
    "Rate",
    "Report",
    "SourceError",
    "StoreError",
    "StreamBayesError",
    "UnavailableError",
    "Updater",
]

# Imported on first use, so that the command line starts without polars and scipy.
_HOMES = {
    "Classifier": "models.classifier",
    "Experiment": "models.experiment",
    "Prediction": "models.classifier",
    "Rate": "models.rate",
    "Report": "report",
    "Updater": "updater",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
