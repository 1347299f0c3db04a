{{- define "moorage.kubeSchedulerConfig" -}}
{{- $names := .Files.Get "files/names.yaml" | fromYaml -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
leaderElection:
  leaderElect: true
  resourceName: moorage-kube-scheduler
  resourceNamespace: {{ quote .Values.leaseNamespace }}
profiles:
  - schedulerName: {{ quote .Values.extender.schedulerName }}
extenders:
  - urlPrefix: http://127.0.0.1:8080
    filterVerb: filter
    bindVerb: bind
    nodeCacheCapable: true
    httpTimeout: 30s
    managedResources:
      {{- range concat (include "moorage.resources" . | fromJsonArray) $names.xpuResources $names.otherResources | uniq }}
      - {name: {{ quote . }}, ignoredByScheduler: true}
      {{- end }}
{{- end -}}
