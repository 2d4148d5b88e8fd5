{{- define "stream-bayes.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ printf "%s-%s" .Chart.Name .Release.Name | trunc 63 | trimSuffix "-" }}
{{- end -}}
{{- end }}

{{/* Rules and boards tell stores apart by `job`, and two namespaces may have one release name. */}}
{{- define "stream-bayes.job" -}}
{{ .Release.Namespace }}/{{ include "stream-bayes.name" . }}
{{- end }}

{{- define "stream-bayes.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* It ends with the labels, so that a template can add to them. */}}
{{- define "stream-bayes.metadata" -}}
name: {{ include "stream-bayes.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "stream-bayes.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
