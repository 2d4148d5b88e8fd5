{{- $config := required "config: give one, with --set-file config=live.toml." .Values.config | fromToml }}
{{- with $config.Error }}
  {{- fail (printf "config: not TOML: %s. A file goes in with --set-file, not --set." .) }}
{{- end }}
{{- /* Any other store could be a file that is lost with its pod, or a password in a ConfigMap. */}}
{{- if ne (toString $config.store) "${STORE}" }}
  {{- fail "config: write store = \"${STORE}\". That is SQLite on a volume, or the URL in postgres.secret." }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stream-bayes.metadata" . | nindent 2 }}
data:
  stream-bayes.toml: {{ .Values.config | toJson }}
