# Sends each owner's critical alerts to its PagerDuty service, and its warnings to its Slack channel.
# Put your own owners in place of sales and finance, and set each of the variables below in Grafana's environment:
# Grafana does not start with a contact point that lacks its key or URL.
#
# Provisioning this file REPLACES the whole notification policy. If you have one, leave out `policies`, and add the
# route for `job_name` to your own.
apiVersion: 1

policies:
  - orgId: 1
    receiver: platform-channel
    routes:
      # Not by alertname: when Prometheus is out, Grafana names the alert DatasourceError.
      - object_matchers: [[job_name, "=~", ".+"]]
        receiver: platform-channel
        # The service has grouped already. With a group for each incident, none is sent again when another begins or ends.
        group_by: [alertname, cluster, namespace, job, incident, reason]
        group_wait: 1s
        group_interval: 1m  # how soon its end is sent
        repeat_interval: 120h  # Grafana forgets what it has sent after five days
        routes:
          - object_matchers: [[severity, "=", info]]
            mute_time_intervals: [etl-ledger-always]
          - object_matchers: [[owner, "=", sales]]
            receiver: sales-channel
            routes: [{object_matchers: [[severity, "=", critical]], receiver: sales-pager}]
          - object_matchers: [[owner, "=", finance]]
            receiver: finance-channel
            routes: [{object_matchers: [[severity, "=", critical]], receiver: finance-pager}]
          # The service's own alerts, jobs with no owner, and owners that have no route.
          - object_matchers: [[severity, "=", critical]]
            receiver: platform-pager

muteTimes:
  - orgId: 1
    name: etl-ledger-always
    time_intervals: [{times: [{start_time: "00:00", end_time: "24:00"}]}]

contactPoints:
  - orgId: 1
    name: platform-pager
    receivers:
      - uid: etl-ledger-platform-pager
        type: pagerduty
        disableResolveMessage: false
        settings: {integrationKey: $PLATFORM_PAGER, summary: "{{ .CommonAnnotations.summary }}"}
  - orgId: 1
    name: platform-channel
    receivers:
      - uid: etl-ledger-platform-channel
        type: slack
        disableResolveMessage: false
        settings: {url: $PLATFORM_CHANNEL}
  - orgId: 1
    name: sales-pager
    receivers:
      - uid: etl-ledger-sales-pager
        type: pagerduty
        disableResolveMessage: false
        settings: {integrationKey: $SALES_PAGER, summary: "{{ .CommonAnnotations.summary }}"}
  - orgId: 1
    name: sales-channel
    receivers:
      - uid: etl-ledger-sales-channel
        type: slack
        disableResolveMessage: false
        settings: {url: $SALES_CHANNEL}
  - orgId: 1
    name: finance-pager
    receivers:
      - uid: etl-ledger-finance-pager
        type: pagerduty
        disableResolveMessage: false
        settings: {integrationKey: $FINANCE_PAGER, summary: "{{ .CommonAnnotations.summary }}"}
  - orgId: 1
    name: finance-channel
    receivers:
      - uid: etl-ledger-finance-channel
        type: slack
        disableResolveMessage: false
        settings: {url: $FINANCE_CHANNEL}
