{{/* At most 52 characters, since a StatefulSet adds 11 to make a label. */}}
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

{{/* Takes the root and a name. */}}
{{- define "legate.metadata" -}}
{{- $root := first . -}}
name: {{ last . | toJson }}
namespace: {{ toJson $root.Release.Namespace }}
labels:
  {{- include "legate.labels" $root | nindent 2 }}
{{- end -}}

{{/* Empty unless the release is being installed. */}}
{{- define "legate.isFirstInstall" -}}
{{- if and .Release.IsInstall (not .Values.persistence.assumeLimitsSpent) }}true{{ end -}}
{{- end -}}
