//! The keys of `connections/NAME.toml`. Their doc comments become the reference of config keys.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use legate_allowlist::{Method, Origin, PathPattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::action::ActionEntry;
use super::check::CheckEntry;
use super::failure::FailureEntry;
use super::filter::FilterEntry;
use super::flow::{AwsTable, GithubAppTable, Kind, LoginFile, NegotiateTable, OauthFile};
use super::graphql::GraphqlTable;
use super::headers::{RequestHeaderName, ResponseHeaderName};
use super::section::Section;
use super::standing::StandingEntry;
use super::tls::TlsFile;
use super::value::ValueEntry;
use super::{Approver, Class};
use crate::agent::FORMAT_VERSION;
use crate::device::DevicePattern;
use crate::toml_reader::{ConfigPath, List, Text, WithLine, Word};
use crate::units::Moment;
use crate::{ByteRate, ByteSize, Period, Rate, SecretRef, Template};

/// The default of `max_request_bytes`. A proposal cannot ask for more.
pub const DEFAULT_REQUEST_BYTES: usize = 256 << 10;
/// The default of `max_response_bytes`. A proposal cannot ask for more.
pub const DEFAULT_RESPONSE_BYTES: usize = 1 << 20;
pub(super) const DEFAULT_CONFIRM_TIMEOUT: Duration = Duration::from_secs(600);

/// A connection binds secrets to the only places where they may be sent. Its file is `connections/NAME.toml`,
/// where NAME is 1 to 40 lower-case letters, digits and dashes. Top-level keys must come before the first
/// table of the file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConnectionFile {
    /// The version of the file format. Only version 1 exists.
    #[schemars(extend("default" = FORMAT_VERSION))]
    pub(super) version: Option<WithLine<u32>>,
    /// Revokes the connection as soon as this key is in the file, even if the date is in the future. The
    /// agent then runs no jobs for the connection, and reports it to the control plane as `revoked`.
    pub(super) revoked_at: Option<Moment>,
    /// How the agent authenticates to the target. The kind decides which fields you must give under
    /// `[secrets]` or `[values]`. For example, `bearer_token` needs the field `token`, and `basic_auth` needs
    /// `username` and `password`. For the fields of every kind, see `docs/reference/credentials.md`. This key
    /// is required, unless the connection is revoked.
    pub(super) kind: Option<WithLine<Kind>>,
    /// The protocol that the connection speaks instead of plain HTTP: `evm`, `mcp` or `postgres`. A file with
    /// `protocol` needs the table that is named after the protocol, such as `[mcp]`. Such a file cannot have
    /// `methods`, `paths`, `deny_paths`, `query_keys`, `request_headers`, `response_headers`,
    /// `max_stream_time`, `classify`, `failure`, `graphql`, `actions`, `checks` or `raw_http`.
    pub(super) protocol: Option<WithLine<String>>,
    /// The only origins to which the connection sends requests and secrets. Each is an exact scheme, host and
    /// port, such as `https://grafana.corp.example:3000`. With several origins, a job must give a full URL.
    /// `origins` is required, unless the connection has `devices`, `socket` or `[[evm.nodes]]`.
    pub(super) origins: Option<List<Text<Origin>>>,
    /// The pinned devices that the connection reaches, instead of `origins`. Each entry is the name of a
    /// device in the allowlist, or a prefix followed by `*`. For example, `idrac-*` matches every device
    /// whose name starts with `idrac-`.
    pub(super) devices: Option<WithLine<List<DevicePattern>>>,
    /// For the kind `linked_device`, the Unix socket of the helper program. The agent speaks HTTP to this
    /// socket only, so the file cannot have `origins`, `devices` or `[tls]`. The allowlist does not apply.
    pub(super) socket: Option<WithLine<ConfigPath>>,
    /// How many calls the connection sends to each of its targets at the same time. Further calls wait. The
    /// default is 8 with `protocol = "evm"`, and 4 with `protocol = "postgres"`. Other connections have no
    /// limit by default.
    pub(super) concurrency: Option<NonZeroU32>,
    /// The consumers (the platform's users) that may use the connection. By default, every consumer may. The
    /// control plane names the consumer in each job, and the agent cannot verify that name. So this key
    /// restricts the platform's users, but does not protect you from a hostile platform.
    pub(super) consumers: Option<List<Text<Word>>>,
    /// The HTTP methods that a job may use, out of GET, HEAD, POST, PUT, PATCH and DELETE. By default, a job
    /// may use all of them.
    pub(super) methods: Option<List<Text<Method>>>,
    /// The paths that a job may use. `*` stands for one whole segment, and a final `**` stands for the rest
    /// of the path. By default, a job may use every path.
    pub(super) paths: Option<List<Text<PathPattern>>>,
    /// Paths that a job may not use, even if `paths` allows them. An entry also matches other spellings of its
    /// path, such as `/API/Secrets` and `/api%2Fsecrets` for `/api/secrets`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub(super) deny_paths: Vec<Text<PathPattern>>,
    /// The keys that a job may use in the URL's query. An empty list, `[]`, allows none. By default, a job
    /// may use any key, unless `[aws]` has `service = "s3"`. For S3, the default allows only the keys for
    /// listing objects and for uploading in parts. The list does not restrict a request's body. The agent
    /// treats `;` as a separator between keys, so a job must write a semicolon inside a value as `%3B`.
    pub(super) query_keys: Option<Vec<Text<Word>>>,
    /// Extra headers that a job may set. A job may always set `accept`, `accept-language`, `content-type`,
    /// `if-match`, `if-none-match`, `if-modified-since` and `idempotency-key`. Some headers are never
    /// allowed, such as `authorization`, `cookie` and `host` (see `docs/reference/connections.md`). Be
    /// careful about listing `range`. If the target's response contains a secret, a job could use `range` to
    /// fetch the secret in pieces that are too small to redact.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub(super) request_headers: Vec<Text<RequestHeaderName>>,
    /// Extra response headers that the agent returns. The agent always returns the usual headers for content,
    /// caching, redirects, rate limits and paging. Cookies are never returned.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub(super) response_headers: Vec<Text<ResponseHeaderName>>,
    /// The size limit of a request body, such as `"20GiB"`. Even with a higher limit, a body over 8 MiB must
    /// be sent as a stream.
    #[schemars(extend("default" = ByteSize(DEFAULT_REQUEST_BYTES)))]
    pub(super) max_request_bytes: Option<ByteSize>,
    /// The size limit of a response body, such as `"20GiB"`. Even with a higher limit, a body over 8 MiB must
    /// be returned as a stream. The agent checks the size three times: as the body arrives, after
    /// decompression, and after redaction.
    #[schemars(extend("default" = ByteSize(DEFAULT_RESPONSE_BYTES)))]
    pub(super) max_response_bytes: Option<ByteSize>,
    /// How long a stream may stay open, such as `"1h"`. The default is `job_timeout` under `[limits]` in
    /// `agent.toml`.
    pub(super) max_stream_time: Option<Period>,
    /// A rate limit on calls in a rolling window, such as `"600/1m"`. Calls over the limit are refused with
    /// `busy`. Each replica counts its own calls, so two replicas together allow twice as many. A job that
    /// sent nothing to the target does not count. By default there is no limit.
    pub(super) limit: Option<Rate>,
    /// A limit on the total size of the connection's responses in a rolling window, such as `"1GiB/1d"`. A
    /// response that would exceed the limit is withheld. A stream that reaches the limit is cut off. The
    /// limit applies to all replicas together, and each replica gets a share. The count survives a restart.
    /// By default there is no limit.
    pub(super) bytes_limit: Option<ByteRate>,
    /// When the connection stops serving jobs. Write a date such as `2027-01-31`, which means the start of
    /// that day in UTC, or a time with its offset. By default the connection never expires.
    pub(super) expires: Option<Moment>,
    /// The secret fields, each written as `FIELD = "STORE:PATH"`. The agent reads them from their stores for
    /// each call, and redacts them from responses. A field's name has 1 to 40 lower-case letters, digits and
    /// underscores. It is an error to define a field that the connection never uses.
    #[serde(default)]
    pub(super) secrets: Section<SecretRef>,
    /// The fields that are not secret, such as a user name. Each is plain text, or `{ from = "STORE:PATH" }`
    /// to read it from a store. Values are not redacted, so the platform can see them. The fields `token`,
    /// `api_key`, `password`, `client_secret` and `refresh_token` must therefore go under `[secrets]`. There
    /// is one exception, for APIs that take an API key as the user name, along with a fixed password. If
    /// `username` is under `[secrets]`, `password` may be plain text here.
    #[serde(default)]
    pub(super) values: Section<ValueEntry>,
    /// Headers that the agent adds to each request. Each value is a template, such as `"Bearer {{token}}"`. A
    /// job cannot set these headers. The kinds `api_key`, `bearer_token`, `basic_auth` and `linked_device`
    /// send their credential in a default header, such as `X-Api-Key` for `api_key`. If a template here or in
    /// `[query]` uses a secret, the agent leaves the default header out.
    #[serde(default)]
    pub(super) headers: Section<Template>,
    /// Query keys that the agent adds to each request. Each value is a template, such as `"{{api_key}}"`. A
    /// job cannot set these keys. If a query key has the same name as a top-level setting, such as `limit` or
    /// `paths`, write `=` before the name: `"=limit" = "100"` sends `limit=100`. Without the `=`, the agent
    /// assumes that you put the setting in this table by mistake, and reports an error.
    #[serde(default)]
    pub(super) query: Section<Template>,
    /// The OAuth client. The kinds whose names start with `oauth2_` require this table.
    pub(super) oauth: Option<WithLine<OauthFile>>,
    /// For the kind `github_app`, the repositories and permissions to which the app's tokens are limited.
    pub(super) github_app: Option<WithLine<GithubAppTable>>,
    /// The AWS service and its operations. The kind `aws_sigv4` requires this table.
    pub(super) aws: Option<WithLine<AwsTable>>,
    /// The settings of the kind `negotiate`.
    pub(super) negotiate: Option<WithLine<NegotiateTable>>,
    /// The request that opens a session. The kind `login` requires this table.
    pub(super) login: Option<WithLine<LoginFile>>,
    /// Extra certificate authorities and a client certificate, for this connection only.
    pub(super) tls: Option<WithLine<TlsFile>>,
    /// Entries that override the default class of some requests. Without an entry, GET and HEAD are reads,
    /// and every other method is a reversible write.
    #[serde(default)]
    pub(super) classify: Vec<WithLine<ClassifyEntry>>,
    /// Standing approvals, which approve some reversible writes in advance.
    #[serde(default)]
    pub(super) standing: Vec<WithLine<StandingEntry>>,
    /// Filters, which remove fields from responses and mask values in them.
    #[serde(default)]
    pub(super) filter: Vec<WithLine<FilterEntry>>,
    /// Responses that are failures although their status does not say so, such as a 200 with `{"ok": false}`.
    /// The first entry that matches applies. If the connection's `provider` is Jira or Slack, and you write
    /// no entries, the agent uses built-in entries. To turn those off, write `failure = []`.
    pub(super) failure: Option<Vec<WithLine<FailureEntry>>>,
    /// The GraphQL operations that a job may run, and their classes.
    pub(super) graphql: Option<WithLine<GraphqlTable>>,
    /// A name to show for the service, such as `Grafana`. It has 1 to 120 printable ASCII characters.
    pub(super) provider: Option<Text<ProviderName>>,
    /// The actions that a job may call by name, with one `[actions.NAME]` table for each. A connection with
    /// actions must have exactly one origin, or have `devices`.
    #[serde(default)]
    pub(super) actions: BTreeMap<String, WithLine<ActionEntry>>,
    /// The checks that a job may call by name, with one `[checks.NAME]` table for each.
    #[serde(default)]
    pub(super) checks: BTreeMap<String, WithLine<CheckEntry>>,
    /// Whether a job may send a raw request instead of calling an action. In a raw request, the platform
    /// chooses the method, path and body itself. The default is `true`, unless the connection has actions,
    /// checks or a `protocol`.
    pub(super) raw_http: Option<bool>,
    /// The call that `legate connections test` makes. Give the name of a read action that needs no input. If
    /// the connection accepts raw requests, you can give a path to GET instead. With `protocol = "evm"`, the
    /// default is the action `health`.
    pub(super) test: Option<WithLine<String>>,
    /// What happens to a write that no standing approval covers. With `refuse`, the agent refuses the write.
    /// With `ask`, the write waits for a person to approve it.
    #[schemars(extend("default" = UnapprovedWrites::default()))]
    pub(super) unapproved_writes: Option<UnapprovedWrites>,
    /// How long a write waits for a person's approval, up to `"12h"`. After that time, the write is denied.
    /// This key requires `unapproved_writes = "ask"`.
    #[schemars(extend("default" = Period(DEFAULT_CONFIRM_TIMEOUT)))]
    pub(super) confirm_timeout: Option<WithLine<Period>>,
    /// The SSH public keys of the approvers, each as the whole line of its `.pub` file. An approver can
    /// approve a waiting write by signing it. Each key must be Ed25519, P-256, or RSA of at least 2,048 bits.
    /// An Ed25519 or P-256 key may be held on a hardware security key. SSH certificates are not accepted.
    /// `approvers` requires `unapproved_writes = "ask"`.
    pub(super) approvers: Option<WithLine<List<Approver>>>,
    /// The digest of the approved proposal that this file came from. With the digest, the agent recognises
    /// the proposal as already approved, even after you edit the file. So the proposal does not appear as
    /// pending again. `legate connections approve` writes this key, so leave it as it is.
    pub(super) approved_proposal: Option<String>,
    /// A digest of each setting that the control plane last proposed. When you approve the next proposal, the
    /// digests show which settings you have edited since. `legate connections approve` writes this key, so
    /// leave it as it is.
    #[serde(rename = "proposed_fields")]
    _proposed_fields: Option<String>,
    /// A digest of each setting that `legate connections import` last supplied. The next import uses the
    /// digests to find out which settings you have edited since. `legate connections approve` writes this key
    /// when you approve an import, so leave it as it is.
    #[serde(rename = "imported_fields")]
    _imported_fields: Option<String>,
    /// A digest of each setting of the actions that came from an OpenAPI document.
    /// `legate connections add --openapi` writes this key, so leave it as it is. When you run that command
    /// again, it uses the digests to find your edits and keep them.
    #[serde(rename = "openapi_fields")]
    _openapi_fields: Option<String>,
}

/// Gives some requests another class. If several entries match a request, the highest class wins. An entry
/// that lowers a class needs an exact path match, and applies only to raw requests. An entry that raises a
/// class also matches variants of the path, such as `/API/Users` for `/api/users`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClassifyEntry {
    /// The HTTP methods that the entry matches. This key is required if `class` is `read`. With a write
    /// class, you may leave the key out, and the entry then matches every method.
    pub(super) methods: Option<List<Text<Method>>>,
    /// The paths that the entry matches. `*` stands for one whole segment, and a final `**` stands for the
    /// rest of the path.
    pub(super) paths: List<Text<PathPattern>>,
    /// The class of the matching requests: `read`, `write_reversible` or `write_irreversible`.
    pub(super) class: Class,
}

#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum UnapprovedWrites {
    #[default]
    Refuse,
    Ask,
}

/// A provider's name is printable ASCII, so that look-alike letters cannot imitate a name that the admin
/// knows.
pub(crate) struct ProviderName(pub(super) String);

impl FromStr for ProviderName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain =
            (1..=120).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        is_plain.then(|| Self(text.into())).ok_or("write 1 to 120 printable ASCII characters")
    }
}
