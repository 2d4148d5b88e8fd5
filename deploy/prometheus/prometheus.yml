global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: stream-bayes
    # Else a target's own label `group`, `model` or `source` would take the place of ours.
    honor_labels: true
    authorization:
      credentials_file: /etc/stream-bayes-token
    # Docker's DNS answers a service's name with the address of each of its containers.
    dns_sd_configs:
      - names: [page, stream-bayes]
        type: A
        port: 8420
        refresh_interval: 5s
