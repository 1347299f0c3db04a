{{- if .Values.agent.enabled }}
{{- $it := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $nvidia := eq $agent.vendor "nvidia" }}
{{- /* The agent hands these paths to the container runtime, so each is mounted where the host has it. */}}
{{- $written := dict "state" $agent.stateDir "cdi" "/var/run/cdi" }}
{{- $read := dict }}
{{- range include "moorage.agentDirectories" . | fromJsonArray }}
{{- if not (has . (concat (values $written) $agent.extraHostPaths)) }}
{{- $_ := set $read (print "read-" (len $read)) . }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0} # Two agents cannot share a node.
  selector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.podLabels" $it | nindent 8 }}
      annotations: {{ toJson $agent.podAnnotations }}
    spec:
      {{- include "moorage.podSpec" $it | nindent 6 }}
      nodeSelector: {{ $agent.nodeSelector | default (dict "moorage.dev/agent" "enabled") | toJson }}
      {{- with $agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      hostPID: true # To tell which pod a device's process belongs to.
      terminationGracePeriodSeconds: 420 # A reset that has begun is seen through.
      containers:
        - name: agent
          {{- include "moorage.container" $it | nindent 10 }}
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0, readOnlyRootFilesystem: true}
          args:
            - agent
            - --driver={{ $agent.vendor }}
            - --config=/etc/moorage/config/agent.yaml
            - --state-dir={{ $agent.stateDir }}
            - --plugin-dir={{ $agent.kubeletDir }}/device-plugins
            - --listen={{ .Values.listenHost }}:9394
            - --metrics-tls-cert-file=/etc/moorage/tls/tls.crt
            - --metrics-tls-key-file=/etc/moorage/tls/tls.key
            - --log-level={{ .Values.logLevel }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if $nvidia }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: NVIDIA_MIG_CONFIG_DEVICES, value: all}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- else }}
            {{- $libraries := list }}
            {{- range include "moorage.ascendDrivers" . | fromJsonArray }}
            {{- $libraries = concat $libraries (list (print . "/lib64/driver") (print . "/lib64/common")) }}
            {{- end }}
            - {name: LD_LIBRARY_PATH, value: {{ join ":" $libraries | quote }}}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9394}
          volumeMounts:
            - {name: config, mountPath: /etc/moorage/config, readOnly: true}
            - {name: tls, mountPath: /etc/moorage/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: dev, mountPath: /dev}
            - {name: plugins, mountPath: {{ $agent.kubeletDir }}/device-plugins}
            {{- range $name, $path := $written }}
            - {name: {{ $name }}, mountPath: {{ $path }}}
            {{- end }}
            {{- range $name, $path := $read }}
            - {name: {{ $name }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
            {{- range $index, $path := $agent.extraHostPaths }}
            - {name: extra-{{ $index }}, mountPath: {{ $path }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "moorage.name" $it }}}}
        - {name: tls, secret: {secretName: {{ include "moorage.tlsSecret" $it }}}}
        - {name: tmp, emptyDir: {}}
        - {name: dev, hostPath: {path: /dev, type: Directory}} # With kmsg, and the nodes of partitions made later.
        - {name: plugins, hostPath: {path: {{ $agent.kubeletDir }}/device-plugins, type: Directory}}
        {{- range $name, $path := merge (dict) $written $read }}
        - {name: {{ $name }}, hostPath: {path: {{ $path }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range $index, $path := $agent.extraHostPaths }}
        - {name: extra-{{ $index }}, hostPath: {path: {{ $path }}}}
        {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
data:
  agent.yaml: | {{- toYaml $agent.settings | nindent 4 }}
---
{{ include "moorage.secret" (append $it (include "moorage.certificate" $it)) }}
{{- end }}
