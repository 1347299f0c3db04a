{{/* A policy's binding, and the policy up to its rules. Takes (list ROOT NAME). */}}
{{- define "moorage.policy" -}}
{{- $labels := include "moorage.labels" (list (first .) "admission") -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "moorage.name" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ include "moorage.name" . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "moorage.name" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
{{- end -}}

{{/* The variables `labels` and `annotations`: the keys that the request adds, changes or removes. */}}
{{- define "moorage.cel.changes" -}}
{{- range list "labels" "annotations" }}
- name: new_{{ . }}
  expression: "has(object.metadata.{{ . }}) ? object.metadata.{{ . }} : {}"
- name: old_{{ . }}
  expression: "oldObject != null && has(oldObject.metadata.{{ . }}) ? oldObject.metadata.{{ . }} : {}"
- name: {{ . }}
  expression: >-
    variables.new_{{ . }}.filter(k, !(k in variables.old_{{ . }}) || variables.old_{{ . }}[k] != variables.new_{{ . }}[k])
    + variables.old_{{ . }}.filter(k, !(k in variables.new_{{ . }}))
{{- end }}
{{- end -}}

{{/* The variable `node`: where the caller's pod runs, as its token says. Empty if it does not. */}}
{{- define "moorage.cel.node" -}}
- name: node
  expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
{{- end -}}

{{/* True if an update leaves the spec, the owners and the finalizers as they were. */}}
{{- define "moorage.cel.keepsSpec" -}}
dyn(object).?spec.orValue(null) == dyn(oldObject).?spec.orValue(null)
&& dyn(object.metadata).?ownerReferences.orValue([]) == dyn(oldObject.metadata).?ownerReferences.orValue([])
&& dyn(object.metadata).?finalizers.orValue([]) == dyn(oldObject.metadata).?finalizers.orValue([])
{{- end -}}

{{/* The pod annotations that Ascend's tools read, and the agent writes. */}}
{{- define "moorage.agentPodKeys" -}}
{{- $keys := list "huawei.com/AscendReal" -}}
{{- range list "910" "npu" }}{{ $keys = append $keys (printf "ascend.kubectl.kubernetes.io/ascend-%s-configuration" .) }}{{ end -}}
{{- range prepend (.Values.agent.settings.nodes | default list) .Values.agent.settings -}}
  {{- range dig "ascend" "customNames" list . }}{{ $keys = append $keys .configurationKey }}{{ end -}}
{{- end -}}
{{- concat $keys .Values.admission.extraKeys | compact | uniq | toJson -}}
{{- end -}}
