{{- /* Not in crds/, since Helm never upgrades what is there. */ -}}
{{- if .Values.crds.install }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $labels := include "moorage.labels" (list $ "crds") | fromYaml }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "labels" $labels "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
