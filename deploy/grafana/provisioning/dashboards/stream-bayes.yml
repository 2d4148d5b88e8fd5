apiVersion: 1

providers:
  - name: stream-bayes
    type: file
    folder: stream-bayes
    options:
      path: /etc/grafana/dashboards
