{{/*
The data of a component's TLS Secret: what the cluster has, or else a new certificate. Takes (list ROOT COMPONENT).
Each has a CA of its own, whose key is thrown away, so that the key on an agent's node vouches for nothing else.
Every call makes another certificate, so call it once.
*/}}
{{- define "moorage.certificate" -}}
{{- $root := first . -}}
{{- $stored := lookup "v1" "Secret" $root.Release.Namespace (include "moorage.tlsSecret" .) -}}
{{- if or $stored.data (get $root.Values (last .)).tlsSecret -}}
  {{- $stored.data | default dict | toJson -}}
{{- else -}}
  {{- $service := include "moorage.name" (list $root (ternary "webhook" (last .) (eq (last .) "scheduler"))) -}}
  {{- $host := printf "%s.%s.svc" $service $root.Release.Namespace -}}
  {{- $ca := genCA (printf "Moorage %s CA" (last .)) 3650 -}}
  {{- $leaf := genSignedCert $service nil (list $host) 3650 $ca -}}
  {{- dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) | toJson -}}
{{- end -}}
{{- end -}}

{{/* Takes (list ROOT COMPONENT DATA). */}}
{{- define "moorage.secret" -}}
{{- $component := initial . -}}
{{- if not (get (first .).Values (last $component)).tlsSecret -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "moorage.tlsSecret" $component }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels: {{- include "moorage.labels" $component | nindent 4 }}
type: kubernetes.io/tls
data: {{ last . }}
{{- end -}}
{{- end -}}
