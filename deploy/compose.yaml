# The whole stack on one machine, published on loopback only. docs/deploy.md says how to make deploy/.env.
name: etl-ledger

services:
  etl-ledger:
    build: ..
    restart: unless-stopped
    environment:
      ETL_LEDGER_KAFKA: kafka:19092
      ETL_LEDGER_DATABASE_URL: postgresql://etl_ledger:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/etl_ledger
      ETL_LEDGER_TOKEN: ${ETL_LEDGER_TOKEN:?set it in deploy/.env}
      ETL_LEDGER_INGEST_TOKEN: ${ETL_LEDGER_INGEST_TOKEN:-}
      ETL_LEDGER_CONNECT_DLQ_TOPICS: ${ETL_LEDGER_CONNECT_DLQ_TOPICS:-}
      ETL_LEDGER_ALLOWED_HOSTS: ${ETL_LEDGER_ALLOWED_HOSTS:-localhost,127.0.0.1,etl-ledger}
    ports: ["127.0.0.1:${CONSOLE_PORT:-8080}:8080"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz', timeout=4)"]
      interval: 5s
      start_period: 60s
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 90s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: etl_ledger
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, etl_ledger]
      interval: 5s
      start_period: 60s

  provision:  # puts the links into the rules and dashboards, and exits
    image: postgres:17
    entrypoint: [sh, /deploy/provision.sh, /provisioning]
    network_mode: none
    environment:
      CONSOLE_URL: ${CONSOLE_URL:-http://localhost:${CONSOLE_PORT:-8080}}
      RUNBOOK_URL: ${RUNBOOK_URL:-}
    volumes: [".:/deploy:ro", "provisioning:/provisioning"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - provisioning:/provisioning:ro
      - prometheus:/prometheus
    depends_on:
      provision: {condition: service_completed_successfully}

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yaml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:${ALERTMANAGER_PORT:-9093}
      - --cluster.listen-address=
    ports: ["127.0.0.1:${ALERTMANAGER_PORT:-9093}:9093"]
    volumes:
      - ./alertmanager/alertmanager.yaml:/etc/alertmanager/alertmanager.yaml:ro
      - ./alertmanager/secrets:/etc/alertmanager/secrets/etl-ledger:ro
      - alertmanager:/alertmanager  # what it has sent, so that a restart pages nobody again

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_PATHS_PROVISIONING: /provisioning
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_SERVER_ROOT_URL: http://localhost:${GRAFANA_PORT:-3000}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /provisioning/boards/data-quality.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes: ["provisioning:/provisioning:ro", "grafana:/var/lib/grafana"]
    depends_on:
      provision: {condition: service_completed_successfully}
      prometheus: {condition: service_started}

volumes:
  kafka:
  postgres:
  provisioning:
  prometheus:
  alertmanager:
  grafana:
