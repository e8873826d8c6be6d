{{- /*
`data` is written by toYaml at the margin: indenting it afterwards would miss the line breaks that YAML
has besides \n. It comes before `metadata`, since Helm trims the end of a document.
*/ -}}
{{- $paused := ternary "" (printf "paused = %s\n" (toJson .Values.paused)) (empty .Values.paused) -}}
{{- $assumeSpent := "assume_spent = true" -}}
{{- if include "legate.isFirstInstall" . -}}
  {{- /* A date, not a time, so that rendering twice gives the same text. */ -}}
  {{- $assumeSpent = print "assume_spent_after = " (dateInZone "2006-01-02" (dateModify "+25h" now) "UTC") -}}
{{- end -}}
{{- $files := dict "agent.toml" (print $paused (include "legate.agentToml" (list . .Values.controlPlane.keys $assumeSpent))) -}}
{{- if not .Values.allowlistConfigMap.name -}}
  {{- $_ := set $files "allowlist.toml" (.Values.allowlist | default "# Nothing is allowed.\n") -}}
{{- end -}}
{{- $connections := dict -}}
{{- range $name, $text := .Values.connections -}}
  {{- if $text -}}
    {{- $_ := set $connections (print $name ".toml") $text -}}
  {{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
{{ dict "data" $files | toYaml }}
metadata:
  {{- include "legate.metadata" (list . (include "legate.name" .)) | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
{{ dict "data" $connections | toYaml }}
metadata:
  {{- include "legate.metadata" (list . (print (include "legate.name" .) "-connections")) | nindent 2 }}
