{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "legate.metadata" (list . (include "legate.name" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "legate.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{protocol: TCP, port: {{ int $.Values.observe.port }}}]
  {{- end }}
  egress:
    {{- range concat .Values.networkPolicy.dns .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
