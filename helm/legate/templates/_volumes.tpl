{{/*
What the pod reads, as a list of {name, path, sources}. None uses subPath, which the kubelet never updates.

Policy and targets' credentials are optional sources. When a required one is deleted, the kubelet keeps
the whole volume as it was, so the old files would go on serving and later withdrawals would not arrive.
*/}}
{{- define "legate.mounts" -}}
{{- $name := include "legate.name" . -}}
{{- with .Values -}}
- name: config
  path: /etc/legate
  sources:
    - configMap: {name: {{ toJson $name }}}
    {{- if .allowlistConfigMap.name }}
    {{- /* One key only, so that its owner cannot supply agent.toml. */}}
    - configMap:
        name: {{ toJson .allowlistConfigMap.name }}
        optional: true
        items: [{key: {{ toJson .allowlistConfigMap.key }}, path: allowlist.toml}]
    {{- end }}
- name: connections
  path: /etc/legate/connections
  sources:
    {{- /* Of two files with one name the later wins, so the release's own come last. */}}
    {{- range append .connectionConfigMaps (print $name "-connections") }}
    - configMap: {name: {{ toJson . }}, optional: true}
    {{- end }}
{{- $logins := list }}
{{- range $file, $secret := dict "link-token" .controlPlane.tokenSecret "proxy-password" .network.proxyPasswordSecret "otlp-headers" .observe.otlpHeadersSecret }}
  {{- if $secret.name }}
    {{- $logins = append $logins (dict "secret" (dict "name" $secret.name "items" (list (dict "key" $secret.key "path" $file)))) }}
  {{- end }}
{{- end }}
{{- if or $logins .controlPlane.clientCertSecret }}
- name: login
  path: /run/legate/login
  sources:
    {{- range $logins }}
    - {{ toJson . }}
    {{- end }}
    {{- with .controlPlane.clientCertSecret }}
    - secret:
        name: {{ toJson . }}
        items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
    {{- end }}
{{- end }}
{{- if .network.caConfigMap.name }}
- name: trust
  path: /run/legate/trust
  sources:
    - configMap:
        name: {{ toJson .network.caConfigMap.name }}
        items: [{key: {{ toJson .network.caConfigMap.key }}, path: ca.crt}]
{{- end }}
{{- range $store, $secret := .secretStores }}
- name: secrets-{{ $store }}
  path: /run/legate/secrets/{{ $store }}
  sources:
    - secret: {name: {{ toJson $secret }}, optional: true}
{{- end }}
{{- range $folder, $source := .files }}
- name: files-{{ $folder }}
  path: /run/legate/files/{{ $folder }}
  sources:
    {{- range $kind, $object := $source }}
    - {{ $kind }}: {name: {{ toJson $object }}}
    {{- end }}
{{- end }}
{{- range $folder, $token := .serviceAccount.tokens }}
- name: tokens-{{ $folder }}
  path: /run/legate/tokens/{{ $folder }}
  sources:
    - serviceAccountToken:
        path: token
        audience: {{ toJson $token.audience }}
        expirationSeconds: {{ $token.expirationSeconds | default 3600 | int }}
{{- end }}
{{- if .serviceAccount.apiAccess }}
- name: kubernetes
  path: /run/legate/kubernetes
  sources:
    - serviceAccountToken: {path: token, expirationSeconds: 3600}
    - configMap:
        name: kube-root-ca.crt
        items: [{key: ca.crt, path: ca.crt}]
{{- end }}
{{- end -}}
{{- end -}}
