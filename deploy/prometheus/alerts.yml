# Workers that share a store export the same totals, and a scrape may add labels such as `pod`.
# So rules take `max by` the labels that they need. Each job alerts on its own. To watch only
# some, put their names in place of the `.*` in every `job=~".*"`.
groups:
  - name: stream-bayes-models
    rules:
      - alert: StreamBayesBrokenSplit
        expr: |
          max by (job, model, experiment) (
            stream_bayes_experiment_check{job=~".*", check=~"split|ramp", state="failed"}
          ) == 1
          unless on (job, model, experiment) stream_bayes_experiment_ended{job=~".*"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: the users of {{ $labels.experiment }} are not split as planned."
          description: Verdicts are blocked. Check the assignment and its logging, or declare `split`.

      - alert: StreamBayesFailedCheck
        expr: |
          max by (job, model, experiment, check, goal) (
            stream_bayes_experiment_check{job=~".*", check!~"split|ramp", state="failed"}
          ) == 1
          unless on (job, model, experiment) stream_bayes_experiment_ended{job=~".*"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.experiment }} fails the check {{ $labels.check }}{{ with $labels.goal }} on {{ . }}{{ end }}."
          description: The decision is blocked until the log is mended. The page says what to mend.

      - alert: StreamBayesRollBack
        expr: |
          max by (job, model, experiment) (
            stream_bayes_experiment_decision{job=~".*", decision="roll_back"}
          ) == 1
          unless on (job, model, experiment) stream_bayes_experiment_ended{job=~".*"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: roll {{ $labels.experiment }} back."
          description: Every variant does harm to mature users. The page gives the reason.

      - alert: StreamBayesGuardrailWorse
        expr: |
          max by (job, model, experiment, goal, variant, group, verdict) (
            stream_bayes_experiment_verdict{job=~".*", verdict="worse"}
          ) == 1
          unless on (job, model, experiment) stream_bayes_experiment_ended{job=~".*"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.group }} is worse than the control."
          description: The verdict holds however often you look. Consider stopping the variant.

      - alert: StreamBayesEarlyWarning
        expr: |
          max by (job, model, experiment, goal, variant, group) (
            stream_bayes_experiment_early_warning{job=~".*"}
          ) == 1
          unless on (job, model, experiment) stream_bayes_experiment_ended{job=~".*"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.group }} does far worse than the control so far."
          description: Users' windows may still be open, so it may only be slower. Look for a fault.

      # What a backlog or an old file shows may be long over, so it pages nobody. One worker's
      # series is kept, for its `by_` labels: add to `without` any label in which workers differ.
      - alert: StreamBayesAlarm
        expr: |
          max without (instance, pod, container, endpoint, namespace, node, service) (
            topk by (job, model, group) (1, stream_bayes_rate_incident{job=~".*"})
          )
            unless on (job, model)
          max by (job, model) (stream_bayes_rate_stale_after_timestamp_seconds{job=~".*"}) < time()
            unless on (job, model) (
              max by (job, model, source) (stream_bayes_source_lag{job=~".*"}) > 0
                and
              max by (job, model, source) (
                stream_bayes_source_newest_event_timestamp_seconds{job=~".*"}
              ) < time() - 300
            )
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}{{ with $labels.group }}: {{ . }}{{ end }} is {{ if eq $labels.alarm \"volume\" }}short of trials{{ else }}{{ $labels.alarm }}{{ end }}."
          description: It is far from its own past. The page shows its groups, and what it has cost.

      # A group that differs from the others is no fault. The prior is at fault when it contradicts
      # most groups and still bends their estimates. Among many groups some look extreme by chance,
      # so all share the threshold, exported or not. The prior "past" has alarms instead.
      - alert: StreamBayesPriorConflict
        expr: |
          count by (job, model) (
            max by (job, model, group) (stream_bayes_rate_prior_conflict{job=~".*"})
              < on (job, model) group_left ()
            0.001 / max by (job, model) (stream_bayes_rate_groups{job=~".*"})
              and
            max by (job, model, group) (stream_bayes_rate_prior_weight{job=~".*"}) > 0.05
          ) > max by (job, model) (stream_bayes_rate_groups{job=~".*"}) / 2
            unless
          max by (job, model) (stream_bayes_rate_groups_in_alarm{job=~".*"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}: the data of most groups contradict the prior."
          description: Try another with `stream-bayes show CONFIG --prior`. A change needs no replay.

      - alert: StreamBayesDrift
        expr: max by (job, model) (stream_bayes_classifier_drift{job=~".*"}) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}: the share of errors has risen."
          description: Look for a change in the events or in their labels.

  - name: stream-bayes-health
    rules:
      # Each worker has partitions of its own, and so a lag of its own.
      - alert: StreamBayesGrowingLag
        expr: |
          max by (job, instance, source) (stream_bayes_source_lag{job=~".*"}) > 10000
            and
          max by (job, instance, source) (deriv(stream_bayes_source_lag{job=~".*"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is falling behind {{ $labels.source }}."
          description: Start more workers, up to one for each partition.

      - alert: StreamBayesHighRejectShare
        expr: |
          sum by (job, model) (
            max by (job, model, reason) (rate(stream_bayes_rejected_total{job=~".*"}[10m]))
          ) / (
            sum by (job, model) (
              max by (job, model, reason) (rate(stream_bayes_rejected_total{job=~".*"}[10m]))
            ) + max by (job, model) (rate(stream_bayes_events_total{job=~".*"}[10m]))
          ) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}: {{ $value | humanizePercentage }} of its events are rejected."
          description: "`stream-bayes rejects CONFIG` shows them, each with its reason."

      - alert: StreamBayesSourceDown
        expr: min by (job, source) (stream_bayes_source_up{job=~".*"}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The source {{ $labels.source }} is down."
          description: A worker can't read it, and its log says why. It goes on once the source is back.

      # A source that has seldom had events, such as a daily file, is expected to be quiet.
      - alert: StreamBayesStreamQuiet
        expr: |
          max by (job, source) (
            stream_bayes_source_newest_event_timestamp_seconds{job=~".*"}
          ) < time() - 900
            and
          max by (job, source) (
            changes(stream_bayes_source_newest_event_timestamp_seconds{job=~".*"}[1d])
          ) >= 3
            unless
          max by (job, source) (
            changes(stream_bayes_source_newest_event_timestamp_seconds{job=~".*"}[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "The source {{ $labels.source }} has had no new event for 15 minutes."
          description: Its figures stand still. Look at what writes to it.

      - alert: StreamBayesModelStopped
        expr: min by (job, model) (stream_bayes_model_up{job=~".*"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} has stopped counting."
          description: Its figures stand still. Its report says why, and how to go on.

      - alert: StreamBayesMessagesSetAside
        expr: |
          max by (job, destination) (
            increase(stream_bayes_outbox_set_aside_total{job=~".*"}[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.destination }} refuses messages."
          description: They are set aside, and the rest go on. A worker's log says why.

      - alert: StreamBayesStoreDown
        expr: min by (job, instance) (stream_bayes_store_up{job=~".*"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} can't reach its store."
          description: It counts and exports nothing until the store is back, and then goes on.
