global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stream-bayes
    authorization:
      credentials_file: /etc/stream-bayes-token
    # Docker's DNS answers a service's name with the address of each of its containers.
    dns_sd_configs:
      - names: [page, stream-bayes]
        type: A
        port: 8420
        refresh_interval: 5s
