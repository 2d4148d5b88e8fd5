"""Every fixed limit, declared once. The reference page is generated from this file."""

from typing import Annotated

RECORD_BYTES: Annotated[int, "One record: a line, a row or a Kafka value"] = 4 * 2**20
NESTING: Annotated[int, "Levels of objects and arrays in a record"] = 200
NAME_BYTES: Annotated[int, "A group, variant, unit, id, label or category value"] = 1_000
# PostgreSQL refuses an index entry over 2,704 bytes.
KEY_BYTES: Annotated[int, "The values that name one group, together"] = 2_400
FUTURE_SECONDS: Annotated[int, "How far ahead of the clock an event may move windows"] = 86_400
REJECTS_KEPT: Annotated[int, "Rejected events kept per model; the counts stay whole"] = 100_000
REJECT_DAYS: Annotated[int, "Days that a rejected event is kept"] = 30
REMOVED_GOAL_DAYS: Annotated[int, "Days that a removed goal's facts and offsets are kept"] = 30
INBOX_DAYS: Annotated[int, "Days that a counted post, its key and its message ids are kept"] = 7
PATH_PARTS: Annotated[int, "Dotted parts in the name of a field"] = 32
SERIES: Annotated[int, "Series exported per model, unless a rate sets `max_series`"] = 25_000
TEXT_BYTES: Annotated[int, "One text field of a classifier's event"] = 2**20
OUTCOMES: Annotated[int, "Values of a rate's `outcome`"] = 100
CLASSES: Annotated[int, "Classes in one classifier"] = 1_000
CLASSIFIER_COUNTS: Annotated[int, "A classifier's vocabulary times its classes"] = 50_000_000
PAIRED_FEATURES: Annotated[int, "Category and number features of a classifier with `pairs`"] = 64
SEARCH_BYTES: Annotated[int, "How far a file is searched for the end of one record"] = 32 * 2**20
WORKBOOK_BYTES: Annotated[int, "An .xlsx workbook, unzipped; it is read into memory"] = 512 * 2**20
BODY_BYTES: Annotated[int, "The body of one HTTP request, also once unzipped"] = 16 * 2**20
CONTEXT_BYTES: Annotated[int, "A batch's `context`, times its events"] = 128 * 2**20
POSTED_EVENTS: Annotated[int, "Events or labels in one HTTP request"] = 100_000
SDK_BRACKETS: Annotated[int, "Opening brackets in one request of an SDK"] = 1_000_000
POSTED_PREDICTIONS: Annotated[int, "Predictions in one HTTP request"] = 10_000
POSTED_PROBABILITIES: Annotated[int, "Predictions times their classes, in one request"] = 1_000_000
LOOKUP_GROUPS: Annotated[int, "Groups in one call of `estimates` or `choose`"] = 10_000
HISTORY_GROUPS: Annotated[int, "Groups whose history one HTTP request asks for"] = 1_000
IDEMPOTENCY_KEY_BYTES: Annotated[int, "An Idempotency-Key"] = 255
INBOX_BACKLOG: Annotated[int, "Posted events yet to be counted; past it, posts get 429"] = 500_000
AMOUNT: Annotated[int, "A value that a goal adds up, above or below zero"] = 10**12
CHANGES_KEPT: Annotated[int, "Entries in the log of changes; the oldest go first"] = 100_000
ALARMS: Annotated[int, "Past alarms in one report; the oldest are left out"] = 1_000
PAST_BUCKETS: Annotated[int, 'Buckets kept for the prior "past", or else 400 windows'] = 1_000_000
PAST_CELLS: Annotated[int, "Groups times the windows that hourly buckets add to those"] = 6_500_000
STEP_ROWS: Annotated[int, "Rows that a report with `step` may have"] = 200_000
OUTBOX_MESSAGES: Annotated[int, "Messages waiting for a destination; the oldest go"] = 1_000_000
CONNECTIONS: Annotated[int, "Open HTTP connections; past it, the quietest is closed"] = 1_000
ANSWER_SECONDS: Annotated[int, "How long an HTTP request may be worked on; then 503"] = 300
STALL_SECONDS: Annotated[int, "How long an HTTP client may stall within a request"] = 10
# Longer than load balancers and scrapers keep a connection idle, so that they close it first.
IDLE_SECONDS: Annotated[int, "How long an HTTP connection may idle between requests"] = 75
