{{- /*
toYaml writes `data` together with its key, so that the output needs no indenting. Helm's `indent` handles
only \n, and YAML has other line breaks too.

`data` comes before `metadata`, because Helm trims white space from the end of a document, which would change
the last file.
*/ -}}
{{- $paused := ternary "" (printf "paused = %s\n" (toJson .Values.paused)) (empty .Values.paused) -}}
{{- $assumeSpent := "assume_spent = true" -}}
{{- if include "legate.isFirstInstall" . -}}
  {{- /* This is a date without a time, so that two renders on the same day give the same text. */ -}}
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
