{{/* Every value that a setting of the agent's vendor has on some node. Takes (list ROOT KEY DEFAULT). */}}
{{- define "moorage.agentSetting" -}}
{{- $agent := (first .).Values.agent -}}
{{- $key := index . 1 -}}
{{- $general := dig $agent.vendor $key (last .) $agent.settings -}}
{{- $found := list $general -}}
{{- range $agent.settings.nodes }}{{ $found = append $found (dig $agent.vendor $key $general .) }}{{ end -}}
{{- $found | compact | uniq | toJson -}}
{{- end -}}

{{- define "moorage.ascendDrivers" -}}
{{ include "moorage.agentSetting" (list . "driverDirectory" "/usr/local/Ascend/driver") }}
{{- end -}}

{{/* The node's directories that the agent reads. A library's is among them, since the library may be installed later. */}}
{{- define "moorage.agentDirectories" -}}
{{- $paths := list -}}
{{- $library := list . "softLibrary" "" -}}
{{- if eq .Values.agent.vendor "nvidia" -}}
  {{- range include "moorage.agentSetting" (list . "cdiSpecDirs" (list "/etc/cdi")) | fromJsonArray -}}
    {{- $paths = concat $paths . -}}
  {{- end -}}
  {{- $library = list . "hamiCore" "/usr/local/vgpu/libvgpu.so" -}}
{{- else -}}
  {{- $paths = append (include "moorage.ascendDrivers" . | fromJsonArray) "/usr/local/dcmi" -}}
{{- end -}}
{{- range include "moorage.agentSetting" $library | fromJsonArray -}}
  {{- if not (has . $.Values.agent.extraHostPaths) }}{{ $paths = append $paths (dir .) }}{{ end -}}
{{- end -}}
{{- $paths | uniq | toJson -}}
{{- end -}}
