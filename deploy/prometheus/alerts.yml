# Workers that share a store export the same totals, and a scrape may add labels such as `pod`.
# So rules take `max by` the labels that they need. Each job alerts on its own. To watch only
# some, put their names in place of the `.*` in every `job=~".*"`.
groups:
  - name: stream-bayes-models
    rules:
      - alert: StreamBayesBrokenSplit
        expr: max by (job, model, experiment) (stream_bayes_experiment_split_mismatch{job=~".*"}) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: the users of {{ $labels.experiment }} are not split as planned."
          description: Verdicts are blocked. Check the assignment and its logging, or declare `split`.

      - alert: StreamBayesGuardrailWorse
        expr: |
          max by (job, model, experiment, goal, variant, group, verdict) (
            stream_bayes_experiment_verdict{job=~".*", verdict="worse"}
          ) == 1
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
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.group }} does far worse than the control so far."
          description: Users' windows may still be open, so it may only be slower. Look for a fault.

      # Among many groups some look extreme by chance, so all share the threshold, exported or not.
      - alert: StreamBayesPriorConflict
        expr: |
          max by (job, model, experiment, goal, variant, group) (
            {__name__=~"stream_bayes_(rate|experiment)_prior_conflict", job=~".*"}
          ) < on (job, model) group_left () 0.001 / (
            max by (job, model) (stream_bayes_rate_groups{job=~".*"})
              or
            count by (job, model) (max by (job, model, group) (
              {__name__=~"stream_bayes_(rate|experiment)_prior_conflict", job=~".*"}
            ))
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }}: the data contradict the prior{{ with $labels.group }} for {{ . }}{{ end }}."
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

      - alert: StreamBayesModelStopped
        expr: min by (job, model) (stream_bayes_model_up{job=~".*"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} has stopped counting."
          description: Its figures stand still. Its report says why, and how to go on.

      - alert: StreamBayesStoreDown
        expr: min by (job, instance) (stream_bayes_store_up{job=~".*"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} can't reach its store."
          description: It counts and exports nothing until the store is back, and then goes on.
