# The demo's shop, through Kafka and PostgreSQL to Grafana. See docs/monitoring.md.
name: stream-bayes

x-worker: &worker
  build: .
  command: [run, /etc/stream-bayes/stream-bayes.toml, --listen, "0.0.0.0:8420"]
  environment:
    EVENTS: kafka://kafka:9092/shop
    STORE: postgresql://stream_bayes@postgres:5432/stream_bayes
    PGPASSWORD: ${POSTGRES_PASSWORD:-demo}
    STREAM_BAYES_TOKEN: ${STREAM_BAYES_TOKEN:-demo}
  volumes:
    - ./deploy/stream-bayes.toml:/etc/stream-bayes/stream-bayes.toml:ro
  depends_on:
    kafka: { condition: service_healthy }
    postgres: { condition: service_healthy }
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8420/readyz")
    interval: 10s
    timeout: 10s
    start_period: 60s
  restart: unless-stopped

services:
  # Workers, as many as `--scale stream-bayes=N` says. Copies can't share a published port...
  stream-bayes: *worker

  # ...so one more worker has it. Each serves the whole report.
  page:
    <<: *worker
    ports: ["127.0.0.1:8420:8420"]

  producer:
    build: .
    command: [demo, --produce, "kafka://kafka:9092/shop"]
    depends_on:
      kafka: { condition: service_healthy }
      # The first events are the ones to watch, so they wait until they can be seen.
      page: { condition: service_healthy }
      grafana: { condition: service_healthy }
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9094:9094"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://localhost:9093,OUTSIDE://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      # Workers refuse a topic that isn't there, so healthy means that it is.
      test: >-
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
        --create --if-not-exists --topic shop --partitions 6
      interval: 15s
      timeout: 30s
      start_period: 90s
    restart: unless-stopped

  postgres:
    image: postgres:18.6-alpine
    environment:
      POSTGRES_USER: stream_bayes
      POSTGRES_DB: stream_bayes
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-demo}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on its socket too early.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stream_bayes]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.15.1
    ports: ["127.0.0.1:9090:9090"]
    configs:
      - { source: token, target: /etc/stream-bayes-token }
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.34.1
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:9093/-/ready"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  # In place of a pager: `docker compose logs receiver` shows what Alertmanager has sent.
  receiver:
    build: .
    entrypoint: [python, /etc/receiver.py, "0.0.0.0:8080"]
    init: true
    volumes:
      - ./deploy/alertmanager/receiver.py:/etc/receiver.py:ro
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-demo}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/rates.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      # The Prometheus data source is a plugin, which would leave its pin at each start.
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 120s
    restart: unless-stopped

configs:
  token:
    content: ${STREAM_BAYES_TOKEN:-demo}

volumes:
  kafka:
  postgres:
  prometheus:
  alertmanager:
  grafana:
