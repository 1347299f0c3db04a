{{- define "moorage.rules.scheduler" }}
{{ include "moorage.rules.ledger" (list "list" "watch") }}
{{ include "moorage.rules.reviews" . }}
# Node locks and reset permits; HAMi's label and /refit.
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, patch]}
# The members of a gang that cannot be completed.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
- {apiGroups: [""], resources: [pods/status, persistentvolumeclaims, persistentvolumes], verbs: [patch]}
- {apiGroups: [moorage.dev], resources: [gangs, defrags], verbs: [get, create, delete]}
- {apiGroups: [moorage.dev], resources: [gangs/status], verbs: [update]}
- {apiGroups: [moorage.dev], resources: [queues/status, defrags/status], verbs: [patch]}
# Those of the programs that make placement groups, in any namespace.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, delete]}
{{- end }}

{{- define "moorage.rules.schedulerState" }}
{{ include "moorage.rules.leases" (ternary (list "moorage-scheduler") (list "moorage-scheduler" "moorage-kube-scheduler") (eq .Values.mode "native")) }}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [moorage-scheduler-brake], verbs: [get, update]}
{{- end }}

{{- $it := list . "scheduler" }}
{{ include "moorage.account" $it }}
---
{{ include "moorage.rights" (list . "scheduler" "" "" (include "moorage.rules.scheduler" .)) }}
---
{{ include "moorage.rights" (list . "scheduler" "" .Values.leaseNamespace (include "moorage.rules.schedulerState" .)) }}
{{- if ne .Values.mode "native" }}
{{- /* kube-scheduler shares the pod, and so its account. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "moorage.name" (list $ .) }}
  labels: {{- include "moorage.labels" $it | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: {{- include "moorage.subjects" $it | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "moorage.name" (list . "kube-scheduler") }}
  namespace: kube-system
  labels: {{- include "moorage.labels" $it | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{- include "moorage.subjects" $it | nindent 2 }}
{{- end }}
