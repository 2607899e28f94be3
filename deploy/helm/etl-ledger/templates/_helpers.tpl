{{/* With any suffix it is within 52 characters, a CronJob's limit. */}}
{{- define "ledger.name" -}}
{{- ternary .Release.Name (printf "%s-etl-ledger" .Release.Name) (contains "etl-ledger" .Release.Name) | trunc 41 | trimSuffix "-" -}}
{{- end -}}

{{- define "ledger.selector" -}}
app.kubernetes.io/name: etl-ledger
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "ledger.serverSelector" -}}
{{ include "ledger.selector" . }}
app.kubernetes.io/component: server
{{- end -}}

{{/* Takes root, and optionally suffix and labels. */}}
{{- define "ledger.metadata" -}}
name: {{ include "ledger.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "ledger.selector" .root | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}

{{/* Grafana's uids and the sidecars' file names are shared by every release. */}}
{{- define "ledger.uidPrefix" -}}
etl-ledger-{{ printf "%s/%s" .Release.Namespace .Release.Name | sha256sum | trunc 6 }}-
{{- end -}}

{{/* A generated file, with this release's values in place of those in deploy/generate/defaults.py. Takes root and path. */}}
{{- define "ledger.generated" -}}
{{- $values := .root.Values -}}
{{- $name := include "ledger.name" .root -}}
{{- $title := printf "%s (%s)" $name .root.Release.Namespace -}}
{{- .root.Files.Get (printf "files/%s" .path)
  | replace "uid: etl-ledger-" (printf "uid: %s" (include "ledger.uidPrefix" .root))
  | replace `"uid": "etl-ledger-` (printf `"uid": "%s` (include "ledger.uidPrefix" .root))
  | replace `"title": "etl-ledger:` (printf `"title": "%s:` $title)
  | replace "folder: etl-ledger" (printf "folder: %s" $title)
  | replace "datasourceUid: prometheus" (printf "datasourceUid: %q" $values.grafana.alerts.datasourceUid)
  | replace "owner: platform" (printf "owner: %q" $values.alerts.owner)
  | replace `job!=""` (printf "namespace=%q, job=%q" .root.Release.Namespace $name)
  | replace "http://localhost:8080" (trimSuffix "/" $values.console.url)
  | replace "docs/alerts.md" $values.alerts.runbookUrl -}}
{{- end -}}
