{{- define "moorage.rules.assembler" }}
{{ include "moorage.rules.reviews" . }}
# It writes the copy of an Instance that each group of a LeaderWorkerSet gets.
- {apiGroups: [moorage.dev], resources: [instances], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [moorage.dev], resources: [instances/status], verbs: [update]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- if .Values.assembler.enabled }}
{{ include "moorage.account" (list . "assembler") }}
---
{{ include "moorage.rights" (list . "assembler" "" "" (include "moorage.rules.assembler" .)) }}
---
{{ include "moorage.rights" (list . "assembler" "" .Values.leaseNamespace (include "moorage.rules.leases" (list "moorage-assembler"))) }}
{{- end }}
