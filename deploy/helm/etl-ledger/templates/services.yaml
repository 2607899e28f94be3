apiVersion: v1
kind: Service
metadata:
  {{- include "ledger.metadata" (dict "root" .) | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "ledger.serverSelector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
# A pod is not ready while Kafka or the database is out, which is when its metrics matter most.
apiVersion: v1
kind: Service
metadata: {{- include "ledger.metadata" (dict "root" . "suffix" "-metrics" "labels" (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "ledger.serverSelector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
