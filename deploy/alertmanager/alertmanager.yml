route:
  receiver: ticket
  # An outage, or an experiment that goes wrong, is one message however many rules see it.
  group_by: [job, model, experiment]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - matchers: [severity="critical"]
      receiver: page
      repeat_interval: 4h

# Put your own in place of these webhooks, such as pagerduty_configs and slack_configs.
receivers:
  - name: page
    webhook_configs:
      - url: http://receiver:8080/
  - name: ticket
    webhook_configs:
      - url: http://receiver:8080/
