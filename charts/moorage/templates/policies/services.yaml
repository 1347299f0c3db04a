{{- /* Narrows the scheduler's and the assembler's rights where RBAC cannot. */}}
{{- if .Values.admission.enabled }}
{{- $names := .Files.Get "files/names.yaml" | fromYaml }}
{{- $condition := printf "request.userInfo.username in ['%s', '%s']" (include "moorage.username" (list . "scheduler")) (include "moorage.username" (list . "assembler")) }}
{{ include "moorage.policy" (list . "services-updates") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, pods, pods/status]}
  matchConditions:
    - {name: a-service, expression: {{ quote $condition }}}
  variables:
    {{- include "moorage.cel.changes" . | trim | nindent 4 }}
  validations:
    - expression: >-
        {{- include "moorage.cel.keepsSpec" . | nindent 8 }}
      reason: Forbidden
      message: Moorage's services may not change a spec, owners or finalizers.
    - expression: >-
        request.resource.resource != 'nodes' || (variables.labels + variables.annotations).all(k,
          k in {{ concat $names.nodeLocks (list "moorage.dev/reset-permit" "moorage.dev/nudge") .Values.admission.extraNodeKeys | toJson }})
      reason: Forbidden
      message: on a node, Moorage's scheduler may change only the locks, the reset permit and the nudge.
---
{{ include "moorage.policy" (list . "services-state") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [leases]}
  matchConditions:
    - {name: a-service, expression: {{ quote $condition }}}
  validations:
    - expression: >-
        request.operation != 'CREATE' || request.name in (
          request.userInfo.username == '{{ include "moorage.username" (list . "assembler") }}' ? ['moorage-assembler']
          : request.resource.resource == 'leases' ? ['moorage-scheduler', 'moorage-kube-scheduler']
          : ['moorage-scheduler-brake'])
      reason: Forbidden
      message: each of Moorage's services may create only its own Lease and ConfigMap, under their usual names.
    - expression: request.operation != 'DELETE' || 'moorage.dev/creator' in dyn(oldObject.metadata).?labels.orValue({})
      reason: Forbidden
      message: Moorage's scheduler may delete only the Leases of programs that made placement groups.
{{- end }}
