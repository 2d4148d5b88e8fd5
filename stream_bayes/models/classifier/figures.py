"""What a classifier reports."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from msgspec.structs import asdict

from stream_bayes.models.rate_rows import RateRow
from stream_bayes.report import ModelReport, Part, Table, figure, label

_CLASS_COLUMNS = ("successes", "mle", "map", "precision", "recall")
_MOST_PAIRS_SHOWN = 5
_RANKINGS = ("auc", "average_precision")


class ClassRow(RateRow, kw_only=True):
    own_labels: ClassVar = ("class",)

    successes: Annotated[int, figure("Labelled events of this class", "count", heading="events")]
    precision: Annotated[
        float | None, figure("Of the decisions for this class, the share that were right", "rate")
    ]
    recall: Annotated[
        float | None, figure("Of this class's events, the share decided rightly", "rate")
    ]
    recent_recall: Annotated[
        float | None,
        figure("Its recall in about the last 1,000 events", "rate", heading="recent recall"),
    ]


class Score(Part, kw_only=True):
    accuracy: Annotated[
        float | None, figure("Share of events whose most probable class was their label", "rate")
    ]
    log_loss: Annotated[
        float | None, figure("Mean of minus the log probability of the label", heading="log loss")
    ]
    recent_accuracy: Annotated[
        float | None,
        figure("Accuracy on about the last 1,000 events", "rate", heading="recent accuracy"),
    ]
    recent_log_loss: Annotated[
        float | None, figure("Log loss on about the last 1,000 events", heading="recent log loss")
    ]
    auc: Annotated[
        float | None, figure("With two classes, the area under the ROC curve", heading="AUC")
    ] = None
    average_precision: Annotated[
        float | None,
        figure("With two classes, that of the rarer one", heading="average precision"),
    ] = None


class NamedScore(Score, kw_only=True):
    """A score as a table's row."""

    estimate: Annotated[str, label("Which estimate was scored", "estimator")]


class Feature(Part, kw_only=True):
    feature: Annotated[str, label("The field", "feature")]
    values: Annotated[
        int, figure("Distinct tokens, categories or bins", "count", metric="feature_values")
    ]
    prior_weight: Annotated[
        float,
        figure(
            "Share of its MAP estimates that smoothing supplies, in a class of mean size",
            "weight",
            heading="prior's weight",
            metric="feature_prior_weight",
        ),
    ]


class Parameters(Part, kw_only=True):
    naive: Annotated[
        int,
        figure("Parameters under independence", "count", metric="parameters", assuming="naive"),
    ]
    joint: Annotated[
        int | None,
        figure(
            "Parameters without it; null past 1e300", "count", metric="parameters", assuming="joint"
        ),
    ]
    joint_digits: Annotated[int, figure("Digits in `joint`, however large", "count", metric=False)]


class Dependence(Part, kw_only=True):
    features: Annotated[list[str], label("The two fields", "features")]
    information: Annotated[
        float, figure("Their mutual information given the class, in nats: 0 if independent")
    ]


class ReliabilityBin(Part, kw_only=True):
    low: Annotated[float, figure("Where the bin of probabilities starts", "rate", metric=False)]
    high: Annotated[float, figure("Where it ends", "rate", metric=False)]
    events: Annotated[
        int, figure("Events whose highest served probability fell in it", "count", metric=False)
    ]
    confidence: Annotated[float, figure("The mean of those probabilities", "rate", metric=False)]
    accuracy: Annotated[float, figure("The share that were right", "rate", metric=False)]


class TellingValue(Part, kw_only=True):
    feature: Annotated[str, label("The field", "feature")]
    value: Annotated[str, label("The token, category or bin", "value")]
    favours: Annotated[str, label("The class that it points to", "class")]
    events: Annotated[int, figure("Events that had it", "count", metric=False)]
    weight: Annotated[
        float, figure("What it adds to that class's log odds against the rest", metric=False)
    ]


class FallenClass(Part, kw_only=True):
    name: Annotated[str, label("The class", "class")]
    before: Annotated[float, figure("Its recall before it fell", "rate", metric=False)]
    recent: Annotated[float, figure("Its recall since", "rate", metric=False)]
    events: Annotated[int, figure("Its events since", "count", metric=False)]


class Confusion(Part, kw_only=True):
    truth: Annotated[str, label("The label", "truth")]
    decision: Annotated[str, label("What was decided instead", "decision")]
    events: Annotated[int, figure("Events that were mistaken so", "count", metric="confusions")]


class Challenge(Part, kw_only=True):
    against: Annotated[str, label("The model of `labels_of`", "against")]
    events: Annotated[int, figure("Events that both scored", "count", metric="compared_events")]
    difference: Annotated[
        float | None, figure("Its log loss on them less the other's", metric="compared_difference")
    ]
    low: Annotated[
        float | None, figure("The always-valid 95% interval's start", metric="compared_low")
    ]
    high: Annotated[float | None, figure("Its end", metric="compared_high")]
    better: Annotated[str | None, figure("The model that is clearly better", metric=False)]
    summary: Annotated[str, figure("That, in a sentence", metric=False)]


class LateLabels(Part, kw_only=True):
    waiting_features: Annotated[int, figure("Keys whose features wait for a label", "count")]
    waiting_labels: Annotated[int, figure("Keys whose label waits for features", "count")]
    expired_features: Annotated[int, figure("Keys that got no label within `lateness`", "count")]
    expired_labels: Annotated[int, figure("Keys that got no features within `lateness`", "count")]
    corrected: Annotated[int, figure("Times that a learned key's counts were moved", "count")]


class ClassifierReport(ModelReport, kw_only=True):
    summarizes_rows: ClassVar[bool] = False

    rows: Sequence[ClassRow] = ()
    tested: Annotated[int, figure("Labelled events, each scored before it was learned", "count")]
    scores: Annotated[
        dict[str, Score],
        label("`mle`, `map`, `served`, `baseline` and, for predictions by id, `live`", "estimator"),
    ]
    weighted: Annotated[bool, figure("Whether `served` is the weighted model")]
    naive_bayes_share: Annotated[
        float | None,
        figure(
            "With `weighted`, how much of recent answers is still the naive Bayes prior",
            "weight",
            heading="naive Bayes' share",
        ),
    ]
    earlier_accuracy: Annotated[
        float | None, figure("Served accuracy just before about the last 1,000 events", "rate")
    ]
    fallen: Annotated[
        list[FallenClass],
        figure("The classes whose recall has clearly fallen, most new errors first", metric=False),
    ]
    fallen_classes: Annotated[int, figure("How many those are", "count")]
    confusions: list[Confusion]
    comparison: Challenge | None = None
    cost: Annotated[float | None, figure("Mean cost of the decisions, under `costs`")]
    abstained: Annotated[
        float | None, figure("With `abstain`, the share of events handed to a person", "rate")
    ]
    temperature: Annotated[float, figure("What the MAP's log odds are divided by, to be served")]
    calibration_error: Annotated[
        float | None, figure("Mean gap between served confidence and accuracy", "rate")
    ]
    drift: Annotated[bool, figure("Whether ADWIN finds that the share of errors has risen")]
    drift_at: Annotated[
        int | None, figure("`tested` when it last found a rise, if in the last 20,000", "count")
    ]
    drift_until: Annotated[int | None, figure("`tested` when it found that rise over", "count")]
    vocabulary: Annotated[int, figure("Values, pairs of values and bins held", "count")]
    vocabulary_full: Annotated[bool, figure("Whether new values are being left out")]
    features: list[Feature]
    parameters: Parameters
    dependence: list[Dependence]
    reliability: Annotated[
        list[ReliabilityBin], figure("The bins of a reliability diagram", metric=False)
    ]
    telling: Annotated[
        list[TellingValue], figure("The values that say most about the class", metric=False)
    ]
    typical: Annotated[
        dict[str, dict[str, str]],
        figure("For a few classes, common values that predict it, by field", metric=False),
    ]
    late_labels: LateLabels | None

    def headlines(self, name: str) -> list[tuple[str, str]]:
        names = {"mle": "MLE", "map": "MAP"} | ({"served": "weighted"} if self.weighted else {})
        shares = {names[one]: self.scores[one].accuracy for one in names}
        scores = (
            f"{one} {'–' if share is None else f'{share:.1%}'}" for one, share in shares.items()
        )
        return [(name, f"accuracy on {self.tested:,} events: {', '.join(scores)}")]

    def tables(self) -> list[Table]:
        is_ranked = self.scores["served"].auc is not None
        figures = [name for name in Score.__struct_fields__ if is_ranked or name not in _RANKINGS]
        names = {"mle": "MLE", "map": "MAP", "served": "weighted" if self.weighted else "served"}
        scores = [
            NamedScore(estimate=names.get(name, name), **asdict(score))
            for name, score in self.scores.items()
        ]
        tables = [
            Table(self.rows, _CLASS_COLUMNS, "Classes"),
            Table(
                scores if self.tested else [],
                ("estimate", *figures),
                "Each event scored before it was learned",
                self._score_notes(),
            ),
            Table(self.fallen, FallenClass.__struct_fields__, "Classes whose recall has fallen"),
            Table(
                self.confusions[:_MOST_PAIRS_SHOWN],
                Confusion.__struct_fields__,
                "The commonest mistakes",
            ),
            Table(self.features, Feature.__struct_fields__, "Features", self._feature_notes()),
            Table(
                self.dependence[:_MOST_PAIRS_SHOWN],
                Dependence.__struct_fields__,
                "The pairs furthest from independence",
            ),
        ]
        if self.late_labels:
            tables.append(Table([self.late_labels], LateLabels.__struct_fields__, "Late labels"))
        return [table for table in tables if table.parts]

    def _score_notes(self) -> list[str]:
        mle, map_ = self.scores["mle"], self.scores["map"]
        if not (mle.log_loss and map_.log_loss and self.cost is not None):
            return []
        wrong = [round((1 - (score.accuracy or 0)) * self.tested) for score in (mle, map_)]
        served = "Served is the MAP, calibrated."
        if self.weighted:
            served = "The weighted model is served."
        if self.naive_bayes_share is not None:
            served += f" {self.naive_bayes_share:.0%} of its answer is still the naive Bayes prior."
        handed = "" if self.abstained is None else f", and it abstained on {self.abstained:.1%}"
        return [
            f"The MLE was wrong {wrong[0]:,} times and the MAP {wrong[1]:,}; the MLE's log loss is "
            f"{mle.log_loss / map_.log_loss:.1f} times the MAP's.",
            f"{served} Its decisions cost {self.cost:.3g} an event{handed}.",
            *([self.comparison.summary] if self.comparison else []),
        ]

    def _feature_notes(self) -> list[str]:
        naive, joint = self.parameters.naive, self.parameters.joint
        digits = self.parameters.joint_digits
        without = f"{joint:,}" if digits <= 15 else f"at least 10^{digits - 1}"
        note = f"Independence needs {naive:,} parameters. Without it, there would be {without}."
        return [note] if naive else []
