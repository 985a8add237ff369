# Everything on one host. Kafka and Postgres publish no port. docs/containers.md has the commands.
name: claimwatch

x-claimwatch: &claimwatch
  image: claimwatch
  pull_policy: never
  init: true
  restart: unless-stopped
  stop_grace_period: 60s
  environment: &environment
    CLAIMWATCH_KAFKA: kafka:9092
    CLAIMWATCH_DATABASE: postgresql://claimwatch@postgres/claimwatch
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?put a password in infra/deploy/.env}
    CLAIMWATCH_KEEP_HOURS: ${CLAIMWATCH_KEEP_HOURS:-}
    CLAIMWATCH_KEEP_UNANSWERED_HOURS: ${CLAIMWATCH_KEEP_UNANSWERED_HOURS:-}
    CLAIMWATCH_KEEP_GB: ${CLAIMWATCH_KEEP_GB:-20}
    CLAIMWATCH_TOPIC_GB: ${CLAIMWATCH_TOPIC_GB:-5}
  logging: &logging
    driver: local # rotates, which the default driver does not
  depends_on:
    init:
      condition: service_completed_successfully

x-ready: &ready
  test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/readyz', timeout=3)"]
  interval: 15s
  start_period: 2m

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    logging: *logging
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_SEGMENT_BYTES: 134217728 # retention removes whole segments
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1 # there is no replica to outlast a power cut
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, kafka:9092]
      interval: 30s
      start_period: 1m

  postgres:
    image: postgres:17
    restart: unless-stopped
    logging: *logging
    shm_size: 1gb
    # An error's message or statement can quote a post.
    command: >-
      postgres -c shared_buffers=1GB -c max_wal_size=4GB -c random_page_cost=1.1
      -c log_min_messages=log -c log_min_error_statement=panic
    environment:
      POSTGRES_USER: claimwatch
      POSTGRES_PASSWORD: *password
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, claimwatch]
      interval: 5s
      start_period: 1m

  init:
    <<: *claimwatch
    build: { context: ../.., dockerfile: infra/deploy/Dockerfile, args: { DEVICE: "${DEVICE:-cpu}" } }
    command: [init]
    restart: "no"
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }

  agents:
    <<: *claimwatch
    command: [agents, --host, 0.0.0.0, --port, "9100", --log, json]
    healthcheck: *ready

  scorer:
    <<: *claimwatch
    command: [scorer, --host, 0.0.0.0, --port, "9100", --log, json]
    healthcheck: *ready
    # With DEVICE=cuda:
    # gpus: all

  feed:
    <<: *claimwatch
    profiles: [feed]
    command: [feed, bluesky, --log, json]

  dashboard:
    <<: *claimwatch
    profiles: [dashboard]
    command: [serve, --host, 0.0.0.0, --port, "8765"]
    environment:
      <<: *environment
      CLAIMWATCH_TOKEN: ${CLAIMWATCH_TOKEN:-}
    ports: [127.0.0.1:8765:8765]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    logging: *logging
    configs: [{ source: prometheus, target: /etc/prometheus/prometheus.yml }]
    volumes: [prometheus:/prometheus, ./alerts.yaml:/etc/prometheus/alerts.yaml:ro]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    logging: *logging
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
    configs:
      - { source: datasource, target: /etc/grafana/provisioning/datasources/prometheus.yaml }
      - { source: dashboards, target: /etc/grafana/provisioning/dashboards/claimwatch.yaml }
    volumes: [./grafana-dashboard.json:/dashboards/claimwatch.json:ro]
    ports: [127.0.0.1:3000:3000]

configs:
  prometheus:
    content: |
      global: {scrape_interval: 15s}
      rule_files: [alerts.yaml]
      scrape_configs:
        - job_name: claimwatch
          dns_sd_configs: [{names: [agents, scorer], type: A, port: 9100}]
  datasource:
    content: |
      apiVersion: 1
      datasources: [{name: Prometheus, type: prometheus, url: "http://prometheus:9090", isDefault: true}]
  dashboards:
    content: |
      apiVersion: 1
      providers: [{name: claimwatch, type: file, options: {path: /dashboards}}]

volumes:
  kafka:
  postgres:
  prometheus:
