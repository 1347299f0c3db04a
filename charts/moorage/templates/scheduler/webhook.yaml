{{- $certificate := include "moorage.certificate" (list . "scheduler") }}
{{ include "moorage.secret" (list . "scheduler" $certificate) }}
{{- if .Values.webhook.enabled }}
{{- $it := list . "webhook" }}
{{- $names := .Files.Get "files/names.yaml" | fromYaml }}
{{- $caBundle := .Values.webhook.caBundle | b64enc | default (get (fromJson $certificate) "ca.crt") }}
{{- $injected := keys .Values.webhook.annotations | join " " | contains "inject" }}
{{- if not (or $caBundle $injected) }}
{{- fail (printf "Cannot read ca.crt from the Secret %s, so the API server would not trust the webhook. Create the Secret first, set webhook.caBundle, or have it injected through webhook.annotations." .Values.scheduler.tlsSecret) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "moorage.selector" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "moorage.fullname" . }}
  labels: {{- include "moorage.labels" $it | nindent 4 }}
  annotations: {{ toJson .Values.webhook.annotations }}
webhooks:
  - name: accelerators.moorage.dev
    admissionReviewVersions: [v1, v1beta1]
    clientConfig:
      service:
        namespace: {{ quote .Release.Namespace }}
        name: {{ include "moorage.name" $it }}
        port: 443
        path: /webhook
      {{- if not (and $injected .Values.scheduler.tlsSecret) }}
      caBundle: {{ $caBundle }}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 10
    matchConditions:
      - name: asks-for-accelerators-or-the-launcher
        expression: {{ $names.webhookCondition | replace "RESOURCES" (include "moorage.resources" . | replace "," ", ") | quote }}
{{- end }}
