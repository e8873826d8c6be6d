{{/* The name has at most 52 characters, because a StatefulSet adds 11 to it for a label, whose limit is 63. */}}
{{- define "legate.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-legate") (contains "legate" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "legate.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "legate.name" .) -}}
{{- end -}}

{{- define "legate.kind" -}}
{{- ternary "StatefulSet" "Deployment" .Values.persistence.enabled -}}
{{- end -}}

{{- define "legate.selector" -}}
app.kubernetes.io/name: legate
app.kubernetes.io/instance: {{ toJson .Release.Name }}
{{- end -}}

{{- define "legate.labels" -}}
{{ include "legate.selector" . }}
app.kubernetes.io/version: {{ toJson .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ toJson .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" | toJson }}
{{- end -}}

{{/* Renders an object's metadata. The argument is a list of the root context and the object's name. */}}
{{- define "legate.metadata" -}}
{{- $root := first . -}}
name: {{ last . | toJson }}
namespace: {{ toJson $root.Release.Namespace }}
labels:
  {{- include "legate.labels" $root | nindent 2 }}
{{- end -}}

{{/* Returns "true" during an install, unless persistence.assumeLimitsSpent is set. Otherwise returns nothing. */}}
{{- define "legate.isFirstInstall" -}}
{{- if and .Release.IsInstall (not .Values.persistence.assumeLimitsSpent) }}true{{ end -}}
{{- end -}}
