{{- /* RBAC cannot say "its own node". policies/agent.yaml does. */}}
{{- define "moorage.rules.agent" }}
{{ include "moorage.rules.reviews" . }}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes, nodes/status{{ if eq .Values.agent.vendor "ascend" }}, pods{{ end }}], verbs: [patch]}
{{- end }}

{{- if .Values.agent.enabled }}
{{- $policies := list (dig "health" "policyConfigMap" "kube-system/moorage-fault-policy" .Values.agent.settings) }}
{{- $records := dig "health" "ascendRecords" false .Values.agent.settings }}
{{- range .Values.agent.settings.nodes }}
{{- $policies = append $policies (dig "health" "policyConfigMap" (first $policies) .) }}
{{- $records = or $records (dig "health" "ascendRecords" false .) }}
{{- end }}
{{ include "moorage.account" (list . "agent") }}
---
{{ include "moorage.rights" (list . "agent" "" "" (include "moorage.rules.agent" .)) }}
---
{{ include "moorage.rights" (list . "agent" "-events" "default" `- {apiGroups: [""], resources: [events], verbs: [create]}`) }}
{{- range uniq $policies }}
{{- $policy := splitList "/" . }}
{{- $rule := printf `- {apiGroups: [""], resources: [configmaps], resourceNames: [%q], verbs: [list, watch]}` (last $policy) }}
---
{{ include "moorage.rights" (list $ "agent" (printf "-reads-%s" (last $policy)) (first $policy) $rule) }}
{{- end }}
{{- if $records }}
---
{{ include "moorage.rights" (list . "agent" "-records" "kube-system" `- {apiGroups: [""], resources: [configmaps], verbs: [create, patch]}`) }}
{{- end }}
{{- end }}
