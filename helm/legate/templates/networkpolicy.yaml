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
  {{- $hookSenders := and (.Values.hookListener).enabled .Values.hookListener.from }}
  {{- if or .Values.networkPolicy.metricsFrom $hookSenders }}
  ingress:
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{protocol: TCP, port: {{ int $.Values.observe.port }}}]
    {{- end }}
    {{- with $hookSenders }}
    - from: {{ toJson . }}
      ports: [{protocol: TCP, port: {{ int $.Values.hookListener.port }}}]
    {{- end }}
  {{- end }}
  egress:
    {{- range concat .Values.networkPolicy.dns .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
