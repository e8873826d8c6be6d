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
    /// Marks the connection as revoked. The key takes effect immediately, even if its date is in the future.
    /// The agent then runs no jobs for the connection, and the control plane is told `revoked`.
    pub(super) revoked_at: Option<Moment>,
    /// The kind of credential, which decides the fields that you must give under `[secrets]` or `[values]`.
    /// `kind` is required, unless the connection is revoked. `none` sends no secret. `api_key` sends the
    /// field `api_key` in `X-Api-Key`. `bearer_token` sends the field `token` as a bearer token. `basic_auth`
    /// and `digest_auth` use `username` and `password`. `oauth2_client_creds` uses `client_id` and
    /// `client_secret`. `oauth2_auth_code` uses `client_id`, `client_secret` and `refresh_token`, but a
    /// public client has no `client_secret`. `oauth2_jwt_bearer` uses `private_key`. `github_app` uses
    /// `app_id`, `installation_id` and `private_key`. `aws_sigv4` and `negotiate` use the agent's own
    /// identity in AWS or in Kerberos. `login` uses the fields that `[login]` names. `linked_device` sends
    /// `token` as a bearer token to the helper program that listens on `socket`.
    pub(super) kind: Option<WithLine<Kind>>,
    /// The protocol that the connection speaks instead of plain HTTP: `evm`, `mcp` or `postgres`. A file with
    /// `protocol` needs the table that is named after the protocol, such as `[mcp]`. The file cannot have
    /// `methods`, `paths`, `deny_paths`, `query_keys`, `request_headers`, `response_headers`,
    /// `max_stream_time`, `classify`, `failure`, `graphql`, `actions`, `checks` or `raw_http`.
    pub(super) protocol: Option<WithLine<String>>,
    /// The only origins to which the connection sends requests and secrets. Each is an exact scheme, host and
    /// port, such as `https://grafana.corp.example:3000`. With several origins, a job must give a full URL.
    /// The key is required unless the connection has `devices`, `socket` or EVM nodes.
    pub(super) origins: Option<List<Text<Origin>>>,
    /// The pinned devices that the connection reaches, instead of `origins`. Each entry is the name of a
    /// device in the allowlist, or a prefix followed by `*`, such as `idrac-*`, which matches every name with
    /// that prefix.
    pub(super) devices: Option<WithLine<List<DevicePattern>>>,
    /// For the kind `linked_device`, the Unix socket of the helper program. The agent speaks HTTP to this
    /// socket only, so the file cannot have `origins`, `devices` or `[tls]`. The allowlist does not apply.
    pub(super) socket: Option<WithLine<ConfigPath>>,
    /// How many calls each target of the connection gets at the same time. Further calls wait. The default is
    /// 8 for `evm` and 4 for `postgres`. Other connections have no limit by default.
    pub(super) concurrency: Option<NonZeroU32>,
    /// The consumers that may use the connection. By default, every consumer may. The control plane states
    /// the consumer of each job, and the agent cannot verify that name. So this key restricts the platform's
    /// users, but does not protect you from a hostile platform.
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
    /// The keys that a job may use in the URL's query. By default, a job may use any key. For S3, the default
    /// is only the keys for listing objects and for uploading in parts. An empty list, `[]`, allows no keys.
    /// The list does not restrict a request's body. The agent treats `;` as a separator between keys, so a
    /// job must write a semicolon inside a value as `%3B`.
    pub(super) query_keys: Option<Vec<Text<Word>>>,
    /// Extra headers that a job may set. A job may always set `accept`, `accept-language`, `content-type`,
    /// `if-match`, `if-none-match`, `if-modified-since` and `idempotency-key`. You cannot list
    /// `authorization`, `cookie`, `host`, framing headers such as `content-length`, or the well-known headers
    /// that override the method, host or path. Be careful about listing `range`: if the target echoes a
    /// secret, a job can then fetch the secret in pieces that are too small to redact.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub(super) request_headers: Vec<Text<RequestHeaderName>>,
    /// Extra response headers that the agent returns. The agent always returns the usual headers for content,
    /// caching, redirects, rate limits and paging. Cookies are never returned.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    pub(super) response_headers: Vec<Text<ResponseHeaderName>>,
    /// The largest request body, such as `"20GiB"`. Only a streamed upload can be larger than 8 MiB.
    #[schemars(extend("default" = ByteSize(DEFAULT_REQUEST_BYTES)))]
    pub(super) max_request_bytes: Option<ByteSize>,
    /// The largest response body, such as `"20GiB"`. Only a streamed response can be larger than 8 MiB. The agent
    /// checks the size three times: as the body arrives, after decompression, and after redaction.
    #[schemars(extend("default" = ByteSize(DEFAULT_RESPONSE_BYTES)))]
    pub(super) max_response_bytes: Option<ByteSize>,
    /// How long a stream may stay open, such as `"1h"`. The default is `job_timeout` under `[limits]` in
    /// `agent.toml`.
    pub(super) max_stream_time: Option<Period>,
    /// A rate limit on calls in a rolling window, such as `"600/1m"`. Calls over the limit are refused with
    /// `busy`. Each running agent counts its calls separately. A job that sent nothing to the target does not
    /// count. By default there is no limit.
    pub(super) limit: Option<Rate>,
    /// A limit on the bytes of responses in a rolling window, such as `"1GiB/1d"`. A response that would
    /// exceed the limit is withheld. A stream that reaches the limit is cut off. The limit applies to all
    /// replicas together, and each replica gets a share. The count survives a restart. By default there is no
    /// limit.
    pub(super) bytes_limit: Option<ByteRate>,
    /// When the connection stops serving jobs. Write a date such as `2027-01-31`, which means the start of
    /// that day in UTC, or a time with its offset. By default the connection never expires.
    pub(super) expires: Option<Moment>,
    /// The secret fields, each written as `FIELD = "STORE:PATH"`. The agent reads them from their stores for
    /// each call, and redacts them from responses. A field's name has 1 to 40 lower-case letters, digits and
    /// underscores. A field that nothing uses is an error.
    #[serde(default)]
    pub(super) secrets: Section<SecretRef>,
    /// The fields that are not secret, such as a user name. Each is plain text, or `{ from = "STORE:PATH" }`
    /// to read it from a store. Values are not redacted, so the platform can see them. `token`, `api_key`,
    /// `password`, `client_secret` and `refresh_token` must go under `[secrets]` instead. As the one
    /// exception, `password` may be plain text here if `username` is under `[secrets]`. The exception is for
    /// APIs that take an API key as the user name, with a fixed password.
    #[serde(default)]
    pub(super) values: Section<ValueEntry>,
    /// Headers that the agent adds to each request. Each value is a template, such as `"Bearer {{token}}"`. A
    /// job cannot set these headers. If a template here or in `[query]` uses a secret, the agent leaves out
    /// the default header of the connection's `kind`, such as `X-Api-Key`.
    #[serde(default)]
    pub(super) headers: Section<Template>,
    /// Query keys that the agent adds to each request. Each value is a template, such as `"{{api_key}}"`. A
    /// job cannot set these keys. If a query key has the name of a top-level setting, such as `limit` or
    /// `paths`, the agent reports an error, in case you put the setting in this table by mistake. To send
    /// such a query key anyway, write `=` before its name: `"=limit" = "100"` sends `limit=100`.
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
    /// The first entry that matches applies. A connection whose `provider` is Jira or Slack has built-in
    /// entries by default. `failure = []` turns the built-in entries off.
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
    /// Whether a job may send a raw request instead of calling an action. The default is `true`, unless the
    /// connection has actions, checks or a `protocol`.
    pub(super) raw_http: Option<bool>,
    /// The call that `legate connections test` makes. Give the name of a read action that needs no input. If
    /// the connection accepts raw requests, you can give a path to GET instead. For `evm`, the default is
    /// `health`.
    pub(super) test: Option<WithLine<String>>,
    /// What happens to a write that no standing approval covers. `refuse` refuses the write. `ask` makes the
    /// write wait for a person to approve it.
    #[schemars(extend("default" = UnapprovedWrites::default()))]
    pub(super) unapproved_writes: Option<UnapprovedWrites>,
    /// How long a write waits for a person before it is denied, up to `"12h"`. It requires
    /// `unapproved_writes = "ask"`.
    #[schemars(extend("default" = Period(DEFAULT_CONFIRM_TIMEOUT)))]
    pub(super) confirm_timeout: Option<WithLine<Period>>,
    /// The SSH public keys of the approvers, each as the whole line of its `.pub` file. An approver's
    /// signature approves a waiting write. A key is Ed25519, P-256, or RSA of at least 2,048 bits. An Ed25519
    /// or P-256 key may be on a hardware security key. SSH certificates are not accepted. `approvers`
    /// requires `unapproved_writes = "ask"`.
    pub(super) approvers: Option<WithLine<List<Approver>>>,
    /// The digest of the approved proposal that this file came from. The digest stops that proposal from
    /// appearing as pending again after you edit the file. `legate connections approve` writes this key, so
    /// leave it as it is.
    pub(super) approved_proposal: Option<String>,
    /// A digest of each field that the control plane last proposed. The next approval uses the digests to
    /// tell your edits from proposed values. `legate connections approve` writes this key, so leave it as it
    /// is.
    #[serde(rename = "proposed_fields")]
    _proposed_fields: Option<String>,
    /// A digest of each field that `legate connections import` last supplied. The next import uses the
    /// digests to tell your edits from imported values. `legate connections approve` writes this key, so
    /// leave it as it is.
    #[serde(rename = "imported_fields")]
    _imported_fields: Option<String>,
    /// A digest of each field of the actions that came from an OpenAPI document. `legate connections add --openapi`
    /// writes this key, and uses it to keep your edits. Leave it as it is.
    #[serde(rename = "openapi_fields")]
    _openapi_fields: Option<String>,
}

/// Gives some requests another class. If several entries match a request, the highest class wins. An entry
/// that lowers a class needs an exact path match, and applies only to raw requests. An entry that raises a
/// class also matches variants of the path, such as `/API/Users` for `/api/users`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClassifyEntry {
    /// The HTTP methods that the entry matches. By default, an entry for a write class matches every method.
    /// An entry with the class `read` must list its methods.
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
