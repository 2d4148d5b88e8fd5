"""The dashboard of workers, sources and the store."""

from deploy.grafana.common import left_out, variables
from deploy.grafana.panels import (
    BYTES,
    COUNT,
    DASHED,
    PER_SECOND,
    SECONDS,
    SHARE,
    Query,
    Series,
    board,
    figures,
    lines,
    states,
)

_UP = {0: ("down", "red"), 1: ("up", "green")}


def health():
    model, job, worker = Series("", "model"), Series(""), Series("", keep=["instance"])
    store_up, counted = worker("store_up"), model.per_second("events_total")
    by_reason = model.per_second("rejected_total", "reason")
    requests = worker.per_second("http_requests_total", "route", "method", "status")
    durations = worker.per_second("http_request_duration_seconds_bucket", "route", "le")
    process = "process_{}{{job=~`${{job:regex}}`}}".format
    # A model has no series of rejects until it has had one.
    rejected = f"sum by (job, model) ({by_reason})"
    panels = [
        figures(
            "Workers",
            "Those that answered the last scrape, by version.",
            COUNT,
            Query(f"count by (version) ({worker('build_info', 'version')})", "{{version}}"),
        ),
        states("Store", "As each worker finds it.", [Query(store_up, "{{instance}}")], _UP),
        states(
            "Sources",
            "Down while any worker waits for it, or has stopped reading it.",
            [Query(f"min by (job, source) ({model.raw('source_up')})", "{{source}}")],
            _UP,
        ),
        left_out(),
        states(
            "Models",
            "Down once a model has stopped counting. Its report says why.",
            [Query(model("model_up"), "{{model}}")],
            _UP,
            width=12,
        ),
        figures(
            "Store size",
            "Ids and users stay for good, unless `lateness` is set.",
            BYTES,
            Query(job("store_bytes"), "{{job}}"),
            width=12,
        ),
        lines("Events counted", "By all workers.", PER_SECOND, Query(counted, "{{model}}")),
        lines(
            "Lag",
            "Records, or bytes of files, that each worker has yet to read.",
            COUNT,
            Query(worker.once(model.raw("source_lag"), "source"), "{{source}} {{instance}}"),
        ),
        lines(
            "Share rejected",
            "Of the events that were for the model.",
            SHARE,
            Query(f"({rejected} > 0) / ({rejected} + {counted}) or 0 * {counted}", "{{model}}"),
            width=8,
        ),
        lines(
            "Rejects by reason",
            "`stream-bayes rejects CONFIG` shows the events.",
            COUNT,
            Query(
                f"{model('rejected_total', 'reason')} or on (model) 0 * {model('events_total')}",
                "{{model}} {{reason}}",
            ),
            width=8,
        ),
        lines(
            "Repeated and late events",
            "An id that had been seen counts once. A late event still counts.",
            PER_SECOND,
            Query(model.per_second("duplicates_total"), "{{model}} repeated"),
            Query(model.per_second("late_total"), "{{model}} late", DASHED),
            width=8,
        ),
        lines(
            "Age of the newest event",
            "It rises while a source is quiet, or behind.",
            SECONDS,
            Query(
                f"time() - {job('source_newest_event_timestamp_seconds', 'source')}", "{{source}}"
            ),
        ).no_value("No source has times"),
        lines(
            "Outbox",
            "Messages that wait for each destination.",
            COUNT,
            Query(job("outbox_messages", "destination"), "{{destination}}"),
        ).no_value("Nothing is published"),
        lines(
            "Requests",
            "Over HTTP, to all workers, by status.",
            PER_SECOND,
            Query(f"sum by (status) ({requests})", "{{status}}"),
        ),
        lines(
            "Time to answer",
            "The 99th percentile, for each route that was called.",
            SECONDS,
            Query(f"histogram_quantile(0.99, sum by (route, le) ({durations})) > 0", "{{route}}"),
        ),
        lines(
            "CPU",
            "The share of one core that each worker takes.",
            SHARE,
            Query(
                worker.once(f"rate({process('cpu_seconds_total')}[$__rate_interval])"),
                "{{instance}}",
            ),
        ),
        lines(
            "Memory",
            "Resident, for each worker.",
            BYTES,
            Query(worker.once(process("resident_memory_bytes")), "{{instance}}"),
        ),
    ]
    return board("health", "Health", variables("stream_bayes_events_total", "model"), panels)
