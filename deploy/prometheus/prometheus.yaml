global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - /provisioning/rules.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: etl-ledger
    static_configs:
      - targets: ["etl-ledger:8080"]
