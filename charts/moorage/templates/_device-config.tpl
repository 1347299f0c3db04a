{{/*
The names that deviceConfig adds to those in files/names.yaml, as {resources, keys}. A chip takes from its commonWord
the resource names that it leaves out, and an Ascend chip also the annotation that lists its templates.
*/}}
{{- define "moorage.deviceConfig" -}}
{{- $config := fromYaml .Values.deviceConfig -}}
{{- if eq (toString $config.kind) "ConfigMap" -}}
  {{- $config = get ($config.data | default dict) "device-config.yaml" | fromYaml -}}
{{- end -}}
{{- with $config.Error }}{{ fail (printf "deviceConfig is not YAML with sections: %s" .) }}{{ end -}}
{{- $sections := list -}}
{{- $keys := list -}}
{{- range values $config }}{{ if kindIs "map" . }}{{ $sections = append $sections . }}{{ end }}{{ end -}}
{{- $chips := $config.vnpus -}}
{{- if kindIs "map" $chips }}{{ $chips = $chips.configs }}{{ end -}}
{{- range $chips -}}
  {{- $name := print "huawei.com/" .commonWord -}}
  {{- $keys = append $keys $name -}}
  {{- $usual := dict "resourceName" $name "resourceMemoryName" (print $name "-memory") "resourceCoreName" (print $name "-core") -}}
  {{- $sections = append $sections (merge . $usual) -}}
{{- end -}}
{{- range $config.iluvatars -}}
  {{- $name := print "iluvatar.ai/" .commonWord -}}
  {{- $usual := dict "resourceCountName" (print $name "-vgpu") "resourceMemoryName" (print $name ".vMem") "resourceCoreName" (print $name ".vCore") -}}
  {{- $sections = append $sections (merge . $usual) -}}
{{- end -}}
{{- $resources := list -}}
{{- range concat $sections (($config.ascend).customNames | default list) -}}
  {{- range $key, $value := . -}}
    {{- if and (hasPrefix "resource" $key) (contains "/" (toString $value)) }}{{ $resources = append $resources $value }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- dict "resources" $resources "keys" $keys | toJson -}}
{{- end -}}
