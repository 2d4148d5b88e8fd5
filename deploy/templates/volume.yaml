{{- if not (or .Values.postgres.secret .Values.sqlite.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "stream-bayes.metadata" . | nindent 2 }}
  annotations:
    # Posted events can't be read again, so the store outlives its release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.sqlite.size }}
{{- end }}
