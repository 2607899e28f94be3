# Required: image.repository, kafka.brokers and database.existingSecret. docs/deploy.md has the steps.

image:
  repository: ""  # where you pushed the image
  tag: ""  # the chart's appVersion if empty
  digest: ""  # wins over the tag
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

replicas: 2

kafka:
  brokers: ""  # host:port, with commas between
  # A Secret that is mounted at /etc/etl-ledger/kafka: librdkafka properties under `key`, and any files that they name.
  existingSecret: ""
  key: client.properties

database:  # a Secret that holds postgresql://user:password@host/database
  existingSecret: ""
  key: url

schemaRegistry:  # a Secret that holds https://[user:password@]host
  existingSecret: ""
  key: url

token:  # without it only /metrics and the probes answer
  existingSecret: ""
  key: token

ingestToken:  # for jobs that publish over HTTP
  existingSecret: ""
  key: ingest-token

# Any other setting, without its ETL_LEDGER_ prefix, such as {REJECTS_TOPIC: prod.rejects, MAX_JOBS: 5000}.
# Where a setting takes several names, give a list: {CONNECT_DLQ_TOPICS: [orders.dlq, stock.dlq]}.
# The service also uses the topic <REJECTS_TOPIC>.decisions; docs/retention.md lists the ACLs for it.
settings: {}

console:
  url: http://localhost:8080  # where people open it; alerts and dashboards link there
  extraHosts: []  # further names that it answers to, beside that of `url` and the Service's

service:
  type: ClusterIP
  port: 8080
  annotations: {}

resources:
  requests: {cpu: 250m, memory: 320Mi}
  limits: {memory: 768Mi}

podSecurityContext:  # on OpenShift set the three ids to null
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

serviceAccountName: ""  # an existing one; the service never calls the Kubernetes API
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

migration:  # a hook before each install and upgrade
  enabled: true
  deadlineSeconds: 86400  # no event is stored until a large ledger has been moved, so do not cut that short

purge:  # deletes old events for good
  enabled: false
  schedule: "17 3 * * *"
  olderThan: 90d

alerts:
  runbookUrl: docs/alerts.md  # where your people read that page
  owner: platform  # the `owner` label of the service's own alerts

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}  # kube-prometheus-stack wants {release: <its release name>}

prometheusRule:  # the alerts, for Prometheus to evaluate
  enabled: false
  labels: {}

grafana:  # ConfigMaps for the Grafana chart's sidecars
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
  alerts:  # the same alerts, for Grafana to evaluate; enable this or prometheusRule
    enabled: false
    labels: {grafana_alert: "1"}
    datasourceUid: prometheus
    # The text of your copy of deploy/grafana/notifications.yaml, by --set-file. It replaces Grafana's whole policy.
    notifications: ""

networkPolicy:
  enabled: false
  from: []  # the peers that may connect: Prometheus and your ingress. With none, nothing may
  egress: []  # rules for Kafka, the database and the registry; DNS is added. With none, egress is open
