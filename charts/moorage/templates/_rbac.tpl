{{/*
A role and its binding to a component's account. Takes (list ROOT COMPONENT SUFFIX NAMESPACE RULES).
With no namespace, they hold for the whole cluster.
*/}}
{{- define "moorage.rights" -}}
{{- $component := slice . 0 2 -}}
{{- $name := printf "%s%s" (include "moorage.name" $component) (index . 2) -}}
{{- $namespace := index . 3 -}}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "moorage.labels" $component | nindent 4 }}
rules: {{- last . | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "moorage.labels" $component | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: {{- include "moorage.subjects" $component | nindent 2 }}
{{- end -}}

{{- define "moorage.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "moorage.metadata" . | nindent 2 }}
{{- end -}}

{{/* To know a caller, and whether they may read the metrics. */}}
{{- define "moorage.rules.reviews" -}}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end -}}

{{/* Takes the Leases' names. Kubernetes cannot limit `create` to a name. */}}
{{- define "moorage.rules.leases" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson . }}, verbs: [get, list, watch, update]}
{{- end -}}

{{/* All that a placement depends on. Takes the verbs. */}}
{{- define "moorage.rules.ledger" -}}
{{- $verbs := toJson . -}}
- apiGroups: [""]
  resources: [nodes, pods, namespaces, resourcequotas, persistentvolumeclaims, persistentvolumes]
  verbs: {{ $verbs }}
- {apiGroups: [moorage.dev], resources: [gangs, instances, queues, defrags], verbs: {{ $verbs }}}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: {{ $verbs }}}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: {{ $verbs }}
- {apiGroups: [batch], resources: [jobs], verbs: {{ $verbs }}}
- {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: {{ $verbs }}}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: {{ $verbs }}}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: {{ $verbs }}}
{{- end -}}
