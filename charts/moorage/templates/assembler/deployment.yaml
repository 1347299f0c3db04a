{{- if .Values.assembler.enabled }}
{{- $it := list . "assembler" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.assembler.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.podLabels" $it | nindent 8 }}
      annotations: {{- include "moorage.podAnnotations" $it | nindent 8 }}
    spec:
      {{- include "moorage.replicaSpec" $it | nindent 6 }}
      containers:
        - name: assembler
          {{- include "moorage.container" $it | nindent 10 }}
          securityContext: {{- include "moorage.restricted" . | nindent 12 }}
          args:
            - assembler
            - --listen={{ .Values.listenHost }}:9397
            - --tls-cert-file=/etc/moorage/tls/tls.crt
            - --tls-key-file=/etc/moorage/tls/tls.key
            - --config=/etc/moorage/config/assembler.yaml
            - --lease-namespace={{ .Values.leaseNamespace }}
            - --leader-label
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.deviceConfig }}
            - --device-config=/etc/moorage/config/device-config.yaml
            {{- end }}
            {{- range .Values.assembler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 9397} # Launchers use it too.
          volumeMounts:
            - {name: config, mountPath: /etc/moorage/config, readOnly: true}
            - {name: tls, mountPath: /etc/moorage/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ include "moorage.name" $it }}}}
        - {name: tls, secret: {secretName: {{ include "moorage.tlsSecret" $it }}}}
---
{{ include "moorage.budget" $it }}
---
apiVersion: v1
kind: Service
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "moorage.selector" $it | nindent 4 }}
    moorage.dev/assembler-role: leader
  ports:
    - {name: https, port: 443, targetPort: metrics}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
data:
  assembler.yaml: | {{- merge (dict "version" 1) .Values.assembler.settings | toYaml | nindent 4 }}
  device-config.yaml: {{ toJson .Values.deviceConfig }}
---
{{ include "moorage.secret" (append $it (include "moorage.certificate" $it)) }}
{{- end }}
