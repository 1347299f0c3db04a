{{- if .Values.admission.enabled }}
{{- $names := .Files.Get "files/names.yaml" | fromYaml }}
{{- $added := include "moorage.deviceConfig" . | fromJson }}
{{ include "moorage.policy" (list . "grants") }}
  matchConstraints:
    resourceRules:
      # Each of these can set a pod's annotations.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
    - name: not-the-scheduler
      expression: request.userInfo.username != '{{ include "moorage.username" (list . "scheduler") }}'
  variables:
    {{- include "moorage.cel.changes" . | trim | nindent 4 }}
    {{- include "moorage.cel.node" . | nindent 4 }}
    - name: own
      expression: >-
        variables.annotations.filter(k,
          k in ['moorage.dev/grant', 'moorage.dev/seat'] || k.contains('.limits.moorage.dev/'))
    # The patterns cover chips that only another scheduler knows.
    - name: foreign
      expression: >-
        variables.annotations.filter(k,
          k in {{ concat $names.foreignKeys $added.keys | uniq | toJson }}
          || k in {{ include "moorage.agentPodKeys" . }}
          || k.startsWith('huawei.com/Ascend')
          || k.startsWith('hami.io/') && (k.endsWith('-devices-allocated') || k.endsWith('-devices-to-allocate')))
        + variables.labels.filter(k, k == 'hami.io/vgpu-node')
    - name: local
      expression: >-
        request.operation == 'UPDATE'
        && (variables.node == '' || variables.node == dyn(oldObject).spec.?nodeName.orValue(''))
    - name: refused
      expression: >-
        variables.own + variables.foreign.filter(k, !(
          request.userInfo.username in {{ include "moorage.usernames" .Values.admission.otherSchedulers }}
          || request.userInfo.username in {{ include "moorage.usernames" .Values.admission.devicePlugins }}
            && variables.local && !(k in {{ toJson $names.foreignRecords }}) && !k.endsWith('-devices-allocated')
          {{- if .Values.agent.enabled }}
          || request.userInfo.username == '{{ include "moorage.username" (list . "agent") }}'
            && variables.local && k in {{ include "moorage.agentPodKeys" . }}
          {{- end }}
        ))
  validations:
    - expression: size(variables.refused) == 0
      reason: Forbidden
      message: Only Moorage's scheduler may set, change or remove the record of a pod's devices.
      messageExpression: >-
        "only Moorage's scheduler may set, change or remove " + string(variables.refused[0])
        + ". Leave it out of a new pod, and keep it as it is on an existing one."
        + " A device plugin belongs in the chart's admission.devicePlugins."
{{- end }}
