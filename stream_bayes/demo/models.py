"""What the demo estimates."""

from pathlib import Path

from stream_bayes.config import Binding, Config
from stream_bayes.demo.truth import LATE_GUESS, SIGNUP_GUESS
from stream_bayes.models.classifier.settings import Classifier
from stream_bayes.models.experiment.settings import Experiment
from stream_bayes.models.rate.settings import Rate
from stream_bayes.models.settings import Model
from stream_bayes.sources.settings import SourceSettings

_SOURCE = "shop"
_STRENGTH = 20

MODELS: dict[str, Model] = {
    "signups": Rate(
        where="event=Visit",
        success="signed_up",
        by="channel",
        prior=f"{SIGNUP_GUESS:.0%}:{_STRENGTH}",
    ),
    "late_parcels": Rate(
        where="event=Delivery", success="late", prior=f"{LATE_GUESS:.0%}:{_STRENGTH}"
    ),
    "payments": Rate(
        where="event=Payment", success="paid", by="provider", window="1m", prior="past"
    ),
    "checkout": Experiment(
        unit="user",
        anonymous="device",
        exposure="event=Checkout",
        variant="variant",
        control="control",
        planned_users=3_000,
        goals={
            "purchase": {"when": "event=Purchase", "prior": "20%:100"},
            "revenue": {"when": "event=Purchase", "sum": "total", "prior": "8:100"},
            "refund": {"when": "event=Refund", "prior": "3%:100", "better": "lower"},
        },
    ),
    "phishing": Classifier(
        where="event=Page",
        label="kind",
        category=[
            *("empty_server_form_handler", "popup_window", "https", "request_from_other_domain"),
            *("anchor_from_other_domain", "is_popular", "long_url", "age_of_domain", "ip_in_url"),
        ],
        weighted=True,
    ),
}


def config_for(events: Path, listen: str | None) -> Config:
    return Config(
        sources={_SOURCE: SourceSettings(url=str(events), time="time", id="id")},
        models={name: Binding(model, (_SOURCE,)) for name, model in MODELS.items()},
        listen=listen,
    ).with_label_inboxes()
