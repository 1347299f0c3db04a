{{- /* Takes (list ROOT COMPONENT). */}}
{{- define "moorage.monitoringMetadata" -}}
name: {{ include "moorage.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- merge (include "moorage.labels" . | fromYaml) (first .).Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
{{- range $component, $service := dict "scheduler" "webhook" "assembler" "assembler" "agent" "agent" }}
{{- if dig "enabled" true (get $.Values $component) }}
{{- $it := list $ $component }}
{{- $metrics := list $ (printf "%s-metrics" $component) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "moorage.metadata" $metrics | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "moorage.selector" $it | nindent 4 }}
  ports:
    - {name: metrics, port: 443, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "moorage.monitoringMetadata" $it | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "moorage.selector" $metrics | nindent 6 }}
  endpoints:
    - port: metrics
      scheme: https
      honorLabels: true # `pod` and `namespace` name the tenant, and not the agent.
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        serverName: {{ include "moorage.name" (list $ $service) }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ include "moorage.tlsSecret" $it }}, key: ca.crt}
      {{- if eq $component "agent" }}
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "moorage.monitoringMetadata" (list . "alerts") | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "moorage.metadata" (list . "grafana") | nindent 2 }}
    grafana_dashboard: "1" # What Grafana's sidecar looks for.
data:
  moorage.json: | {{- .Files.Get "files/grafana.json" | nindent 4 }}
{{- end }}
