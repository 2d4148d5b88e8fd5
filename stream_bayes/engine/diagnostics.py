"""What every kind of model reports: its counts of events, its warnings and likely mistakes."""

from collections.abc import Iterable, Iterator

from stream_bayes.config import Config
from stream_bayes.engine.model_view import ModelView
from stream_bayes.engine.tables import COUNTED, EVENTS, FIELDS, GAPS, REJECTS, SPELLINGS
from stream_bayes.errors import did_you_mean
from stream_bayes.models.experiment.operator import ExperimentOperator
from stream_bayes.models.fields import Mistake
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import Diagnosing, state_lifetime
from stream_bayes.report import ModelReport
from stream_bayes.settings import datetime_of


def completed(
    config: Config, name: str, view: ModelView, report: ModelReport, *, following: bool
) -> ModelReport:
    """The report, with what every kind of model says."""
    operator, outcomes = config.operator(name), view.stored.plain(EVENTS)
    report.kind, report.events = operator.kind, outcomes.get(COUNTED, 0)
    report.skipped, report.late = outcomes.get("skipped", 0), outcomes.get("late", 0)
    report.duplicates = outcomes.get("duplicates", 0)
    report.rejects = view.stored.plain(REJECTS)
    report.rejected = sum(report.rejects.values())
    times = [time for time in view.options.watermarks.values() if time is not None]
    if times and len(times) == len(view.options.watermarks):
        report.as_of = datetime_of(min(times))
    report.newest_events = view.newest_events()
    report.stopped = view.stopped or None
    warnings = [f"It has stopped counting. {view.stopped}"] if view.stopped else []
    unseen = unseen_fields(config, name, view, (), following=following)
    misread = (one for one in model_mistakes(config, name, view) if one.certain)
    warnings += [f"{one.setting}: {one.message}" for one in [*unseen, *misread]]
    warnings += [
        f'{setting}: events have "{other}", which is not "{wanted}". If both mean the same, '
        f"write {wanted}|{other}."
        for setting, wanted, other in map(split_key, view.stored.plain(SPELLINGS))
    ]
    warnings += [f"Events are missing: {gap}" for gap in view.stored.plain(GAPS)]
    if report.skipped and not (report.events or report.rejected or warnings):
        warnings.append("No event has met this model's conditions.")
    if ahead := outcomes.get("future"):
        warnings.append(f"Events dated over a day ahead, which are in no window: {ahead:,}.")
    if report.late and (lifetime := operator.lateness or state_lifetime(operator)):
        warnings.append(
            f"Events over {lifetime} behind the newest: {report.late:,}. They count, "
            "but what they repeat or belong to may be forgotten. `lateness` keeps it longer."
        )
    if isinstance(operator, ExperimentOperator):
        sources = config.models[name].sources
        without_id = [one for one in sources if not config.sources[one].id]
        report.warnings += operator.repeat_warnings(without_id)
    report.warnings = [*warnings, *report.warnings]
    return report


def model_mistakes(config: Config, name: str, view: ModelView) -> list[Mistake]:
    if not isinstance(operator := config.operator(name), Diagnosing):
        return []
    events, rejects = view.stored.plain(EVENTS).get(COUNTED, 0), view.stored.plain(REJECTS)
    return operator.mistakes(view.counts, view.options, events, rejects)


def unseen_fields(
    config: Config, name: str, view: ModelView, known: Iterable[str], *, following: bool
) -> Iterator[Mistake]:
    seen = view.stored.plain(FIELDS)
    if not seen:
        return
    for field, setting, required in config.fields_used_by(name):
        if field not in seen:
            hint = did_you_mean(field, {one for one in known if one.lower() != field.lower()})
            if "," in field:
                hint += " To name several, repeat the flag or write a list."
            absent = f'no event has a field "{field}"{" yet" * following}.'
            yield Mistake(setting, absent + hint, required)
