{{/* Short enough for the longest suffix of a Service's name. */}}
{{- define "moorage.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-moorage" .Release.Name) (contains "moorage" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "moorage.image" -}}
{{- $repository := required "Moorage publishes no image. Build one from its Dockerfile, and set image.repository." .Values.image.repository -}}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote -}}
{{- end -}}

{{/* The resource names that ask for an accelerator, apart from volcano-xpu's. A device config can add some. */}}
{{- define "moorage.resources" -}}
{{- $names := .Files.Get "files/names.yaml" | fromYaml -}}
{{- $added := include "moorage.deviceConfig" . | fromJson -}}
{{- concat $names.resources $added.resources .Values.extraResources | uniq | sortAlpha | toJson -}}
{{- end -}}

{{/* Takes a list of {namespace, name}. */}}
{{- define "moorage.usernames" -}}
{{- $users := list -}}
{{- range . }}{{ $users = append $users (printf "system:serviceaccount:%s:%s" .namespace .name) }}{{ end -}}
{{- toJson $users -}}
{{- end -}}

{{/* The rest take (list ROOT COMPONENT). */}}

{{- define "moorage.name" -}}
{{ include "moorage.fullname" (first .) }}-{{ last . }}
{{- end -}}

{{- define "moorage.username" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:{{ include "moorage.name" . }}
{{- end -}}

{{- define "moorage.tlsSecret" -}}
{{ (get (first .).Values (last .)).tlsSecret | default (printf "%s-tls" (include "moorage.name" .)) }}
{{- end -}}

{{- define "moorage.selector" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "moorage.labels" -}}
{{ include "moorage.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Of the component's own object in the release's namespace. */}}
{{- define "moorage.metadata" -}}
name: {{ include "moorage.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "moorage.labels" . | nindent 2 }}
{{- end -}}

{{- define "moorage.subjects" -}}
- kind: ServiceAccount
  name: {{ include "moorage.name" . }}
  namespace: {{ (first .).Release.Namespace | quote }}
{{- end -}}
