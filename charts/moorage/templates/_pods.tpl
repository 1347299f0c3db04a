{{/* What the components' pods have in common. Those that need anything take (list ROOT COMPONENT). */}}

{{- define "moorage.podLabels" -}}
{{ include "moorage.labels" . }}
hami.io/webhook: ignore {{- /* The webhook must never stand between itself and its own pods. */}}
{{- end -}}

{{/* The device config is read only at the start, so a change has to restart the pods. */}}
{{- define "moorage.podAnnotations" -}}
{{- $values := (first .).Values -}}
{{- $checksum := list $values.deviceConfig $values.xpuTemplates $values.extraResources $values.webhook.clientCA | toJson | sha256sum -}}
{{- merge (dict "moorage.dev/config-checksum" $checksum) (get $values (last .)).podAnnotations | toYaml -}}
{{- end -}}

{{- define "moorage.podSpec" -}}
{{- $own := get (first .).Values (last .) -}}
serviceAccountName: {{ include "moorage.name" . }}
enableServiceLinks: false
priorityClassName: {{ $own.priorityClassName | quote }}
tolerations: {{ toJson $own.tolerations }}
{{- with $own.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "moorage.replicaSpec" -}}
{{ include "moorage.podSpec" . }}
nodeSelector: {{ toJson (get (first .).Values (last .)).nodeSelector }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  {{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "moorage.selector" $ | nindent 8 }}
  {{- end }}
{{- end -}}

{{- define "moorage.container" -}}
image: {{ include "moorage.image" (first .) }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
command: [moorage]
resources: {{ toJson (get (first .).Values (last .)).resources }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "moorage.probes" (list "metrics" "/readyz") }}
{{- end -}}

{{/* Takes (list PORT READINESS-PATH). */}}
{{- define "moorage.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ first . }}, scheme: HTTPS}
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: {{ first . }}, scheme: HTTPS}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: {{ last . }}, port: {{ first . }}, scheme: HTTPS}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}

{{- define "moorage.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{- define "moorage.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "moorage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "moorage.selector" . | nindent 6 }}
{{- end -}}
