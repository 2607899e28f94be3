{{- define "ledger.fromSecret" -}}
{{- if .secret.existingSecret }}
- name: ETL_LEDGER_{{ .name }}
  valueFrom:
    secretKeyRef: {name: {{ .secret.existingSecret | quote }}, key: {{ .secret.key | quote }}}
{{- end }}
{{- end -}}

{{- define "ledger.env" -}}
{{- $name := include "ledger.name" . -}}
{{- $inNamespace := printf "%s.%s" $name .Release.Namespace -}}
{{- $hosts := list (urlParse .Values.console.url).hostname "localhost" "127.0.0.1" $name $inNamespace (printf "%s.svc" $inNamespace) (printf "%s.svc.cluster.local" $inNamespace) -}}
- {name: ETL_LEDGER_KAFKA, value: {{ .Values.kafka.brokers | quote }}}
- {name: ETL_LEDGER_HTTP_HOST, value: 0.0.0.0}
- {name: ETL_LEDGER_HTTP_PORT, value: "8080"}
- {name: ETL_LEDGER_ALLOWED_HOSTS, value: {{ concat $hosts .Values.console.extraHosts | uniq | join "," | quote }}}
{{- if .Values.kafka.existingSecret }}
- {name: ETL_LEDGER_KAFKA_CONFIG, value: {{ printf "/etc/etl-ledger/kafka/%s" .Values.kafka.key | quote }}}
{{- end }}
{{- include "ledger.fromSecret" (dict "name" "DATABASE_URL" "secret" .Values.database) }}
{{- include "ledger.fromSecret" (dict "name" "SCHEMA_REGISTRY_URL" "secret" .Values.schemaRegistry) }}
{{- include "ledger.fromSecret" (dict "name" "TOKEN" "secret" .Values.token) }}
{{- include "ledger.fromSecret" (dict "name" "INGEST_TOKEN" "secret" .Values.ingestToken) }}
{{- range $setting, $value := .Values.settings }}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
{{- /* Helm reads every number as a float, and would print a million as 1e+06. */}}
- {name: ETL_LEDGER_{{ $setting }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* A pod's template, ending inside its one container. Takes root, component and args. */}}
{{- define "ledger.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels:
    {{- include "ledger.selector" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
    {{- with $values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations: {{ toJson $values.podAnnotations }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext: {{ toJson $values.podSecurityContext }}
  {{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- if eq .component "server" }}
  terminationGracePeriodSeconds: 30  # the service stops within 20
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "ledger.serverSelector" .root | nindent 10 }}
  {{- else }}
  restartPolicy: Never
  {{- end }}
  volumes:
    - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
    {{- with $values.kafka.existingSecret }}
    - {name: kafka, secret: {secretName: {{ quote . }}, defaultMode: 288}}  # 0440
    {{- end }}
    {{- with $values.extraVolumes }}{{ toYaml . | nindent 4 }}{{ end }}
  containers:
    - name: etl-ledger
      {{- with $values.image }}
      image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.root.Chart.AppVersion }}{{ end }}"
      imagePullPolicy: {{ .pullPolicy }}
      {{- end }}
      args: {{ toJson .args }}
      env: {{- include "ledger.env" .root | nindent 8 }}
      resources: {{ toJson $values.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $values.kafka.existingSecret }}
        - {name: kafka, mountPath: /etc/etl-ledger/kafka, readOnly: true}
        {{- end }}
        {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end -}}
