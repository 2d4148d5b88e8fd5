"""Where messages go: webhooks and Kafka topics."""
