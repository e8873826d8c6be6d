{{/*
The pod's read-only volumes, as a list of {name, path, sources}. No volume uses subPath, because the kubelet
never updates a subPath mount.

The sources of policy and of targets' credentials are marked optional. If a required source is deleted, the
kubelet stops updating the whole volume. The agent would then keep using the old files, and would miss later
revocations.
*/}}
{{- define "legate.mounts" -}}
{{- $name := include "legate.name" . -}}
{{- with .Values -}}
- name: config
  path: /etc/legate
  sources:
    - configMap: {name: {{ toJson $name }}}
    {{- if .allowlistConfigMap.name }}
    {{- /* Only one key is mounted, so that the ConfigMap's owner cannot replace agent.toml. */}}
    - configMap:
        name: {{ toJson .allowlistConfigMap.name }}
        optional: true
        items: [{key: {{ toJson .allowlistConfigMap.key }}, path: allowlist.toml}]
    {{- end }}
- name: connections
  path: /etc/legate/connections
  sources:
    {{- /* A later source overrides a file of the same name, so the release's own ConfigMap comes last. */}}
    {{- range append .connectionConfigMaps (print $name "-connections") }}
    - configMap: {name: {{ toJson . }}, optional: true}
    {{- end }}
{{- if (.hookListener).enabled }}
- name: hooks
  path: /etc/legate/hooks
  sources:
    - configMap: {name: {{ print $name "-hooks" | toJson }}, optional: true}
{{- with .hookListener.tlsSecret }}
- name: hooks-tls
  path: /run/legate/hooks
  sources:
    - secret:
        name: {{ toJson . }}
        items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
{{- end }}
{{- end }}
{{- $logins := list }}
{{- range $file, $secret := dict "link-token" .controlPlane.tokenSecret "proxy-password" .network.proxyPasswordSecret "otlp-headers" .observe.otlpHeadersSecret "label-key" (.labelKeySecret | default dict) "keytab" ((.kerberos).keytabSecret | default dict) }}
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
{{- if (.controlPlane.caConfigMap).name }}
- name: link-trust
  path: /run/legate/link-trust
  sources:
    - configMap:
        name: {{ toJson .controlPlane.caConfigMap.name }}
        items: [{key: {{ toJson (.controlPlane.caConfigMap.key | default "ca.crt") }}, path: ca.crt}]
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
