{{/* What the schema cannot say, or could not say with the fix. */}}
{{- define "ledger.checks" -}}
{{- $noSqlite := "The chart needs PostgreSQL: with SQLite each pod would keep a ledger of its own, and lose it." -}}
{{- if not .Values.image.repository }}{{ fail "Set image.repository to where you pushed the image." }}{{ end -}}
{{- if not .Values.kafka.brokers }}{{ fail "Set kafka.brokers to host:port." }}{{ end -}}
{{- $fix := "Set database.existingSecret to a Secret that holds a postgresql:// URL." -}}
{{- if not .Values.database.existingSecret }}{{ fail (printf "%s %s" $noSqlite $fix) }}{{ end -}}
{{- $secret := lookup "v1" "Secret" .Release.Namespace .Values.database.existingSecret -}}
{{- if dig "data" .Values.database.key "" $secret | b64dec | hasPrefix "sqlite" }}{{ fail (printf "%s %s" $noSqlite $fix) }}{{ end -}}

{{- $given := keys .Values.settings -}}
{{- range $given }}{{ if hasPrefix "ETL_LEDGER_" . }}{{ fail (printf "Leave the prefix off settings.%s." .) }}{{ end }}{{ end -}}
{{- range .Values.extraEnv }}{{ if hasPrefix "ETL_LEDGER_" .name }}{{ $given = append $given (trimPrefix "ETL_LEDGER_" .name) }}{{ end }}{{ end -}}
{{- if has "DATABASE_URL" $given }}{{ fail (printf "%s %s" $noSqlite $fix) }}{{ end -}}
{{- $owned := dict "TOKEN" "token.existingSecret" "INGEST_TOKEN" "ingestToken.existingSecret" "SCHEMA_REGISTRY_URL" "schemaRegistry.existingSecret" "KAFKA" "kafka.brokers" "KAFKA_CONFIG" "kafka.existingSecret" "ALLOWED_HOSTS" "console.extraHosts" "HTTP_HOST" "service" "HTTP_PORT" "service.port" -}}
{{- range $given }}{{ if hasKey $owned . }}{{ fail (printf "The chart sets ETL_LEDGER_%s; use %s." . (get $owned .)) }}{{ end }}{{ end -}}

{{- if and .Values.grafana.alerts.notifications (not .Values.grafana.alerts.enabled) -}}
{{- fail "grafana.alerts.notifications needs grafana.alerts.enabled." -}}
{{- end -}}
{{- if and .Values.prometheusRule.enabled .Values.grafana.alerts.enabled -}}
{{- fail "Enable prometheusRule or grafana.alerts, not both: each alert would come twice." -}}
{{- end -}}
{{- end -}}
