"""Running MLE and MAP estimates over event streams, counted exactly once."""

from pkgutil import resolve_name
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
    from stream_bayes.frozen import load
    from stream_bayes.models.classifier.prediction import Prediction
    from stream_bayes.models.classifier.settings import Classifier
    from stream_bayes.models.experiment.settings import Experiment
    from stream_bayes.models.rate.settings import Rate
    from stream_bayes.outputs.notebook import NotebookReport as Report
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
    "load",
]

# Imported on first use, so that the command line starts without polars and scipy.
_LAZY_IMPORTS = {
    "Classifier": "models.classifier.settings:Classifier",
    "Experiment": "models.experiment.settings:Experiment",
    "Prediction": "models.classifier.prediction:Prediction",
    "Rate": "models.rate.settings:Rate",
    "Report": "outputs.notebook:NotebookReport",
    "Updater": "updater:Updater",
    "load": "frozen:load",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_LAZY_IMPORTS[name]}")


def __dir__() -> list[str]:
    return __all__
