{{- $it := list . "scheduler" }}
{{- $name := include "moorage.name" $it }}
{{- $extends := ne .Values.mode "native" }}
{{- $launches := and .Values.webhook.enabled .Values.assembler.enabled }}
{{- if and (eq .Values.mode "both") (has .Values.extender.schedulerName .Values.scheduler.names) }}
{{- fail "extender.schedulerName is also in scheduler.names, so two schedulers would take the same pods. Change one." }}
{{- end }}
{{- /* Without CDI, a GPU's limits reach a container only through variables that the webhook adds. */}}
{{- $byDirectory := ne (.Values.agent.settings.handoff | default "directory") "cdi" }}
{{- range .Values.agent.settings.nodes }}{{ $byDirectory = or $byDirectory (eq (.handoff | default "") "directory") }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.podLabels" $it | nindent 8 }}
      annotations:
        {{- include "moorage.podAnnotations" $it | nindent 8 }}
        {{- if $extends }}
        moorage.dev/extender-checksum: {{ include "moorage.kubeSchedulerConfig" . | sha256sum | quote }}
        {{- end }}
    spec:
      {{- include "moorage.replicaSpec" $it | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "moorage.container" $it | nindent 10 }}
          securityContext: {{- include "moorage.restricted" . | nindent 12 }}
          args:
            - scheduler
            - --listen={{ .Values.listenHost }}:9395
            - --metrics-tls-cert-file=/etc/moorage/tls/tls.crt
            - --metrics-tls-key-file=/etc/moorage/tls/tls.key
            - --lease-namespace={{ .Values.leaseNamespace }}
            - --log-level={{ .Values.logLevel }}
            {{- if eq .Values.mode "extender" }}
            - --scheduler-name={{ $name }}-unused {{- /* It always takes some name natively. */}}
            {{- else }}
            {{- range .Values.scheduler.names }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.deviceConfig }}
            - --device-config=/etc/moorage/config/device-config.yaml
            {{- end }}
            {{- if .Values.xpuTemplates }}
            - --xpu-templates=/etc/moorage/config/xpu-templates.yaml
            {{- end }}
            {{- if $extends }}
            - --extender-listen=127.0.0.1:8080
            - --follow-lease={{ .Values.leaseNamespace }}/moorage-kube-scheduler
            - --webhook-scheduler-name={{ .Values.extender.schedulerName }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --webhook-listen={{ .Values.listenHost }}:8443
            - --tls-cert-file=/etc/moorage/tls/tls.crt
            - --tls-key-file=/etc/moorage/tls/tls.key
            {{- if .Values.webhook.clientCA }}
            - --webhook-client-ca-file=/etc/moorage/config/client-ca.crt
            {{- end }}
            {{- if and .Values.agent.enabled (eq .Values.agent.vendor "nvidia") $byDirectory }}
            - --wire-limits
            {{- end }}
            {{- end }}
            {{- if $launches }}
            - --launcher-image={{ include "moorage.image" . | trimAll "\"" }}
            - --assembler-url=https://{{ include "moorage.name" (list . "assembler") }}.{{ .Release.Namespace }}.svc
            - --assembler-ca-file=/etc/moorage/assembler/ca.crt
            {{- end }}
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NUMBA_CACHE_DIR, value: /var/cache/moorage}
          ports:
            - {name: metrics, containerPort: 9395}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: 8443}
          lifecycle:
            preStop:
              sleep: {seconds: 5} # API servers go on calling the webhook until they learn that the pod is leaving.
            {{- end }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/moorage}
            - {name: config, mountPath: /etc/moorage/config, readOnly: true}
            - {name: tls, mountPath: /etc/moorage/tls, readOnly: true}
            {{- if $launches }}
            - {name: assembler-ca, mountPath: /etc/moorage/assembler, readOnly: true}
            {{- end }}
        {{- if $extends }}
        - name: kube-scheduler
          image: {{ required "This mode runs a kube-scheduler. Set extender.image to that of your control plane's version." .Values.extender.image | quote }}
          command: [kube-scheduler]
          args: [--config=/etc/moorage/config/kube-scheduler.yaml]
          resources: {{ toJson .Values.extender.resources }}
          securityContext: {{- include "moorage.restricted" . | nindent 12 }}
          {{- /* Before 1.31 it has no /readyz. */}}
          {{- include "moorage.probes" (list "kube-scheduler" "/healthz") | nindent 10 }}
          ports:
            - {name: kube-scheduler, containerPort: 10259}
          volumeMounts:
            - {name: config, mountPath: /etc/moorage/config, readOnly: true}
        {{- end }}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tls, secret: {secretName: {{ include "moorage.tlsSecret" $it }}}}
        {{- if $launches }}
        - name: assembler-ca
          secret:
            secretName: {{ include "moorage.tlsSecret" (list . "assembler") }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
---
{{ include "moorage.budget" $it }}
