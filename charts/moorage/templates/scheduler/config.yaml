apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" (list . "scheduler") | nindent 2 }}
data:
  device-config.yaml: {{ toJson .Values.deviceConfig }}
  xpu-templates.yaml: {{ toJson .Values.xpuTemplates }}
  client-ca.crt: {{ toJson .Values.webhook.clientCA }}
  {{- if ne .Values.mode "native" }}
  kube-scheduler.yaml: | {{- include "moorage.kubeSchedulerConfig" . | nindent 4 }}
  {{- end }}
