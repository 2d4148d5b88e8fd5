{{- $job := include "stream-bayes.job" . }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "stream-bayes.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "stream-bayes.selector" . | nindent 6 }}
  endpoints:
    - port: http
      # Else a target's own label `group`, `model` or `source` would take the place of ours.
      honorLabels: true
      authorization:
        credentials:
          name: {{ quote .Values.token.secret }}
          key: {{ quote .Values.token.key }}
      relabelings:
        - { action: replace, targetLabel: job, replacement: {{ quote $job }} }
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "stream-bayes.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- $rules := .Files.Get "prometheus/alerts.yml" }}
  {{- /* A scrape of the user's own has a job's name that the chart doesn't know. */}}
  {{- if .Values.monitoring.serviceMonitor }}
    {{- $rules = replace "job=~\".*\"" (printf "job=%q" $job) $rules }}
  {{- end }}
  {{- nindent 2 $rules }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "stream-bayes.name" . }}-dashboards
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stream-bayes.selector" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  {{- /* The sidecar puts all boards in one folder, where `health.json` may be taken. */}}
  {{- range $path, $_ := .Files.Glob "grafana/dashboards/*.json" }}
  stream-bayes-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
