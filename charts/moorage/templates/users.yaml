{{- /* Roles to bind to people and programs. Takes (list ROOT SUFFIX BUILT-IN-ROLES). */}}
{{- define "moorage.userRole" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "moorage.name" (initial .) }}
  labels:
    {{- include "moorage.labels" (list (first .) "access") | nindent 4 }}
    {{- range ternary (last .) list (first .).Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
{{- end }}

{{ include "moorage.userRole" (list . "view" (list "view")) }}
rules:
  - {apiGroups: [moorage.dev], resources: [instances, gangs], verbs: [get, list, watch]}
---
{{ include "moorage.userRole" (list . "edit" (list "edit")) }}
rules:
  # Not their status: a Gang's holds its reservation.
  - {apiGroups: [moorage.dev], resources: [instances, gangs], verbs: [get, list, watch, create, update, patch, delete]}
  # A program that makes placement groups keeps one for as long as it lives.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
---
{{ include "moorage.userRole" (list . "viewer" list) }}
rules:
  {{- include "moorage.rules.ledger" (list "get" "list" "watch") | nindent 2 }}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorage-scheduler, moorage-assembler], verbs: [get]}
---
{{ include "moorage.userRole" (list . "operator" list) }}
rules:
  - {apiGroups: [moorage.dev], resources: [queues, defrags], verbs: [get, list, watch, create, update, patch, delete]}
  # `moorage device` writes its orders on the node.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
---
{{ include "moorage.userRole" (list . "metrics-reader" list) }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- with .Values.monitoring.readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "moorage.name" (list $ "metrics-reader") }}
  labels: {{- include "moorage.labels" (list $ "access") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "moorage.name" (list $ "metrics-reader") }}}
subjects:
  {{- range . }}
  - {kind: ServiceAccount, namespace: {{ quote .namespace }}, name: {{ quote .name }}}
  {{- end }}
{{- end }}
