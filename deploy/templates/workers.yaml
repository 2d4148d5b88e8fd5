{{- $name := include "stream-bayes.name" . }}
{{- $postgres := .Values.postgres.secret }}
{{- $several := gt (int .Values.replicas) 1 }}
{{- if and $several (not $postgres) }}
  {{- fail "replicas: several workers need PostgreSQL. Name the Secret with its URL in postgres.secret." }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stream-bayes.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $postgres }}
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  # A worker whose Kafka login is refused answers for a moment first. It must replace no other.
  minReadySeconds: 30
  {{- else }}
  # The old pod lets go of the volume before the new one starts.
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- include "stream-bayes.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stream-bayes.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: worker
          {{- $image := required "image.repository: build the Dockerfile, push it, and name it here." .Values.image.repository }}
          image: "{{ $image }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [run, /etc/stream-bayes/stream-bayes.toml, --listen, "0.0.0.0:8420"]
          ports:
            - { name: http, containerPort: 8420 }
          env:
            - name: STREAM_BAYES_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required "token.secret: name the Secret that holds the callers' token." .Values.token.secret | quote }}
                  key: {{ quote .Values.token.key }}
            - name: STORE
              {{- if $postgres }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $postgres }}
                  key: {{ quote .Values.postgres.key }}
              {{- else }}
              value: /data/stream-bayes.db
              {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          # An hour, for a large store's migration.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          # Not /readyz: while Kafka is away, that would stop all posts, predictions and reports.
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/stream-bayes, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ $name }} }
        - name: data
          {{- if $postgres }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ .Values.sqlite.existingClaim | default $name | quote }} }
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if $several }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stream-bayes.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stream-bayes.selector" . | nindent 6 }}
{{- end }}
