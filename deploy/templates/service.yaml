apiVersion: v1
kind: Service
metadata:
  {{- include "stream-bayes.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "stream-bayes.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 8420, targetPort: http }
