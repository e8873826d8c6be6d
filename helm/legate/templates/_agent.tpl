{{/*
Renders agent.toml. The argument is a list of three items: the root context, the control plane's keys, and
the `assume_spent` or `assume_spent_after` line.

Values go through toJson instead of toToml, for two reasons. A JSON string is also a valid TOML string, so
no text can escape from its value. And Helm holds numbers as floats, so toToml would write 64 as 64.0.
*/}}
{{- define "legate.agentToml" -}}
{{- $keys := index . 1 -}}
{{- $assumeSpent := last . -}}
{{- with (first .).Values -}}
id = {{ toJson .id }}
first_use_pins = {{ and .persistence.enabled (le (int .replicas) 1) }}
{{- if (.labelKeySecret).name }}
label_key_file = "/run/legate/login/label-key"
{{- end }}

[replicas]
count = {{ max 1 (int .replicas) }}
state_lasts = {{ .persistence.enabled }}
{{ $assumeSpent }}

[control_plane]
url = {{ toJson .controlPlane.url }}
keys = {{ toJson $keys }}
{{- if .controlPlane.tokenSecret.name }}
token_file = "/run/legate/login/link-token"
{{- end }}
{{- if .controlPlane.clientCertSecret }}
client_cert_file = "/run/legate/login/tls.crt"
client_key_file = "/run/legate/login/tls.key"
{{- end }}
{{- if (.controlPlane.caConfigMap).name }}
ca_files = ["/run/legate/link-trust/ca.crt"]
{{- end }}

[network]
{{- with .network.proxy }}
proxy = {{ toJson . }}
{{- end }}
{{- if .network.proxyPasswordSecret.name }}
proxy_password_file = "/run/legate/login/proxy-password"
{{- end }}
{{- with .network.proxyAuth }}
proxy_auth = {{ toJson . }}
{{- end }}
{{- with .network.proxySpn }}
proxy_spn = {{ toJson . }}
{{- end }}
{{- with .network.noProxy }}
no_proxy = {{ toJson . }}
{{- end }}
{{- if .network.caConfigMap.name }}
ca_files = ["/run/legate/trust/ca.crt"]
{{- end }}
{{- if ((.kerberos).keytabSecret).name }}

[kerberos]
keytab_file = "/run/legate/login/keytab"
{{- with .kerberos.principal }}
principal = {{ toJson . }}
{{- end }}
{{- with .kerberos.kdc }}
kdc = {{ toJson . }}
{{- end }}
{{- end }}

[limits]
concurrent_jobs = {{ int .limits.concurrentJobs }}
waiting_jobs = {{ int .limits.waitingJobs }}
open_streams = {{ int (dig "openStreams" 1024 .limits) }}
memory = "{{ int .limits.memoryMiB }}MiB"
job_timeout = "{{ int .limits.jobTimeoutSeconds }}s"
drain_timeout = "{{ int .limits.drainSeconds }}s"

[observe]
listen = {{ printf (ternary "[%s]:%d" "%s:%d" (contains ":" .observe.address)) .observe.address (int .observe.port) | toJson }}
{{- with .observe.otlpEndpoint }}
otlp_endpoint = {{ toJson . }}
{{- end }}
{{- if .observe.otlpHeadersSecret.name }}
otlp_headers_file = "/run/legate/login/otlp-headers"
{{- end }}

[audit]
file_size = "{{ int .audit.fileSizeMiB }}MiB"
keep_files = {{ int .audit.keepFiles }}
keep_evidence = "{{ .audit.keepEvidenceDays | default 400 | int }}d"
evidence_size = "{{ include "legate.evidenceMiB" . }}MiB"
on_failure = {{ .audit.onFailure | default "refuse" | toJson }}
{{- if .audit.copyToStdout }}
copy_to = "stdout"
{{- end }}
{{- if (.hookListener).enabled }}

[hooks]
listen = {{ printf (ternary "[%s]:%d" "%s:%d" (contains ":" .observe.address)) .observe.address (int .hookListener.port) | toJson }}
{{- if .hookListener.tlsSecret }}
cert_file = "/run/legate/hooks/tls.crt"
key_file = "/run/legate/hooks/tls.key"
{{- else }}
plain_http = true
{{- end }}
{{- end }}
{{- with .notify }}

[notify]
{{- range $key, $value := . }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- range $name, $_ := .secretStores }}

[stores.{{ $name }}]
type = "file"
directory = "/run/legate/secrets/{{ $name }}"
{{- end }}
{{- if .serviceAccount.apiAccess }}

[stores.kubernetes]
type = "file"
directory = "/run/legate/kubernetes"
allow = ["token"]
{{- end }}
{{- range $name, $token := .serviceAccount.tokens }}
{{- if $token.asStore }}

[stores.{{ $name }}]
type = "file"
directory = "/run/legate/tokens/{{ $name }}"
allow = ["token"]
{{- end }}
{{- end }}
{{- range $name, $store := .stores }}

[stores.{{ $name }}]
{{- range $key, $value := omit $store "auth" }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- range $key, $value := $store.auth }}
auth.{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{ end -}}
{{- end -}}

{{/*
The space for evidence, in MiB. The argument is .Values. The default is repeated here, because
`helm upgrade --reuse-values` omits values that the older chart did not have.
*/}}
{{- define "legate.evidenceMiB" -}}
{{- .audit.evidenceSizeMiB | default 512 | int -}}
{{- end -}}

{{/*
The most disk space that the audit log can use, in MiB. The argument is .Values. The audit files count
twice, because all of their lines may still be copied to the evidence archive.
*/}}
{{- define "legate.auditMiB" -}}
{{- add (mul 2 .audit.fileSizeMiB (add1 .audit.keepFiles)) (include "legate.evidenceMiB" . | atoi) -}}
{{- end -}}
