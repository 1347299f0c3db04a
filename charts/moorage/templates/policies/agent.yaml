{{- if and .Values.admission.enabled .Values.agent.enabled }}
{{- $labels := list "nvidia.com/gpu.count" "nvidia.com/gpu.product" "nvidia.com/gpu.memory" "nvidia.com/gpu.clique" "ray.io/gpu-domain" }}
{{- $notes := list "moorage.dev/devices" "moorage.dev/health" "moorage.dev/agent-notice" }}
{{- if eq .Values.agent.vendor "ascend" }}
{{- $labels = list "accelerator" "accelerator-type" "infer-card-type" "mind-cluster/npu-chip-memory" "node.kubernetes.io/npu.chip.name" }}
{{- range list "driver.version" "topotree.superpodid" "topotree.rackid" "topotree.serverid" }}
{{- $labels = append $labels (print "huawei.com/" .) }}
{{- end }}
{{- $notes = concat $notes (list "baseDeviceInfos" "superPodID" "serverIndex" "serverType" "rackID" "cardType" "ResetInfo") }}
{{- end }}
{{ include "moorage.policy" (list . "agent") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status, pods, configmaps, events]
  matchConditions:
    - name: an-agent
      expression: request.userInfo.username == '{{ include "moorage.username" (list . "agent") }}'
  variables:
    {{- include "moorage.cel.changes" . | trim | nindent 4 }}
    {{- include "moorage.cel.node" . | nindent 4 }}
    - {name: kind, expression: request.resource.resource}
    - {name: status, expression: "dyn(object).?status.orValue({})"}
    - {name: old_status, expression: "dyn(oldObject).?status.orValue({})"}
    - name: foreign_keys
      expression: >-
        variables.kind == 'nodes'
          ? variables.labels.filter(k, !(k in {{ concat $labels .Values.admission.extraNodeKeys | toJson }}))
            + variables.annotations.filter(k, !(k in {{ concat $notes .Values.admission.extraNodeKeys | toJson }}))
        : variables.kind == 'pods'
          ? variables.labels + variables.annotations.filter(k, !(k in {{ include "moorage.agentPodKeys" . }}))
        : []
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: an agent's token must name its node. Use the one that Kubernetes gives its pod.
    - expression: >-
        variables.kind == 'nodes' ? object.metadata.name == variables.node
        : variables.kind == 'pods' ? dyn(oldObject).spec.?nodeName.orValue('') == variables.node
        : variables.kind == 'configmaps' ? object.metadata.name == 'mindx-dl-deviceinfo-' + variables.node
        : dyn(object).involvedObject.kind == 'Node' && dyn(object).involvedObject.name == variables.node
      reason: Forbidden
      messageExpression: "'an agent may write only what belongs to its own node, which is ' + variables.node + '.'"
    - expression: size(variables.foreign_keys) == 0
      reason: Forbidden
      messageExpression: "'an agent may not change ' + string(variables.foreign_keys[0]) + '.'"
    - expression: >-
        request.operation == 'CREATE' ||
        {{- include "moorage.cel.keepsSpec" . | nindent 8 }}
      reason: Forbidden
      message: an agent may not change a spec, owners or finalizers.
    - expression: >-
        variables.kind != 'nodes' ||
        (variables.status.map(field, field) + variables.old_status.map(field, field)).all(field,
          field in ['capacity', 'allocatable']
            ? variables.status[?field].orValue({}).all(name,
                variables.old_status[?field][?name] == variables.status[?field][?name])
              && variables.old_status[?field].orValue({}).all(name,
                name.contains('/') || variables.status[?field][?name].hasValue())
            : variables.status[?field] == variables.old_status[?field])
      reason: Forbidden
      message: in a node's status, an agent may only remove an extended resource.
{{- end }}
