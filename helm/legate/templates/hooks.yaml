{{- if (.Values.hookListener).enabled -}}
{{- $name := print (include "legate.name" .) "-hooks" -}}
{{- $hooks := dict -}}
{{- range $hook, $text := .Values.hooks -}}
  {{- if $text -}}
    {{- $_ := set $hooks (print $hook ".toml") $text -}}
  {{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
{{ dict "data" $hooks | toYaml }}
metadata:
  {{- include "legate.metadata" (list . $name) | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "legate.metadata" (list . $name) | nindent 2 }}
  {{- with .Values.hookListener.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.hookListener.serviceType }}
  {{- if ne .Values.hookListener.serviceType "ClusterIP" }}
  {{- /* Otherwise the agent would see a node's address, and a hook's `networks` could not tell senders apart. */}}
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "legate.selector" . | nindent 4 }}
  ports:
    - {name: hooks, port: {{ int .Values.hookListener.port }}, targetPort: hooks}
{{- end }}
