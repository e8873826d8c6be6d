//! Drafts a connection to an HTTP API that has no provider, from a few answers or from an OpenAPI document.

mod rules;

use anyhow::{Context, ensure};
use legate_allowlist::{Method, PathPattern};
use legate_authoring::openapi::leave_out_unloadable;
use legate_authoring::{Answers, ConnectionEdit, Draft, Terms};
use legate_openapi::{Converted, Document, Options};
use serde_json::{Value, json};

pub use self::rules::{Addressing, add_missing_rules};

/// A kind of credential that needs nothing but its fields.
pub struct Kind {
    /// The value of `kind` in the file.
    pub name: &'static str,
    /// The field that names the caller, and need not be secret.
    pub user_field: Option<&'static str>,
    /// The field that holds the secret.
    pub secret_field: Option<&'static str>,
}

/// The kinds that a new connection can have. Any other kind needs a file that is written by hand.
pub const KINDS: [Kind; 6] = [
    Kind { name: "bearer_token", user_field: None, secret_field: Some("token") },
    Kind { name: "api_key", user_field: None, secret_field: Some("api_key") },
    Kind { name: "basic_auth", user_field: Some("username"), secret_field: Some("password") },
    Kind { name: "digest_auth", user_field: Some("username"), secret_field: Some("password") },
    Kind { name: "oauth2_client_creds", user_field: Some("client_id"), secret_field: Some("client_secret") },
    Kind { name: "none", user_field: None, secret_field: None },
];

/// Words that mark an operation as a cheap one to test with.
const TEST_WORDS: [&str; 4] = ["health", "ping", "version", "status"];

impl Kind {
    fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.user_field.into_iter().chain(self.secret_field)
    }
}

/// What the admin has said about the connection.
#[derive(Default)]
pub struct NewConnection<'a> {
    /// The name of one of [`KINDS`]. By default, the kind follows from the fields in `answers`.
    pub kind: Option<&'a str>,
    /// The origins or devices, and the fields.
    pub answers: Answers,
    /// The paths that a job may use. They are required without a document.
    pub paths: Vec<PathPattern>,
    /// The methods that a job may use. By default there is no restriction.
    pub methods: Vec<Method>,
    /// The path or the action to test with. By default, one is chosen.
    pub test: Option<&'a str>,
    /// The header that carries an API key.
    pub header: Option<&'a str>,
    /// The token endpoint of an OAuth client.
    pub token_url: Option<&'a str>,
    /// The document whose operations become actions, and which of them to take.
    pub openapi: Option<(&'a Document, Options<'a>)>,
}

impl NewConnection<'_> {
    /// Drafts the file. With a document, the file may exist, and its actions are then updated.
    ///
    /// `note` receives a label and a remark for the admin.
    pub fn draft(&self, edit: &ConnectionEdit, mut note: impl FnMut(&str, String)) -> anyhow::Result<Draft> {
        // A document could otherwise choose where the secret goes.
        ensure!(
            edit.exists() || !self.answers.origins.is_empty() || !self.answers.devices.is_empty(),
            "give the API's address with --origin https://HOST"
        );
        let Some((document, options)) = &self.openapi else {
            refuse_existing(edit)?;
            let first = self
                .paths
                .first()
                .context("give the paths that the platform may use with --path, such as /api/**")?;
            let literal = self.paths.iter().find(|path| !path.to_string().contains('*')).unwrap_or(first);
            let can_get = self.methods.is_empty() || self.methods.contains(&Method::Get);
            let test = literal.shared_example(literal).filter(|_| can_get).map(|path| path.to_string());
            return Ok(edit.draft_terms(&self.terms(None, test)?, &self.answers)?);
        };
        if edit.exists() {
            let has_other_kind =
                self.kind.is_some() && edit.terms()?.get("kind").and_then(Value::as_str) != self.kind;
            ensure!(
                !has_other_kind,
                "--kind applies only to a new connection; change `kind` in {}",
                edit.file().display()
            );
            ensure!(
                self.paths.is_empty()
                    && self.methods.is_empty()
                    && self.test.or(self.header).or(self.token_url).is_none(),
                "--path, --method, --test, --header and --token-url apply only to a new connection; change {}",
                edit.file().display()
            );
        }
        let mut converted = document.convert(options)?;
        leave_out_unloadable(&mut converted);
        converted.left_out.iter().for_each(|remark| note("left out", remark.to_string()));
        converted.ignored.iter().for_each(|remark| note("note", remark.to_string()));
        converted.require_actions()?;
        let (count, left_out) = (converted.actions.len(), converted.left_out.len());
        note("note", format!("{count} of {} operations become actions", count + left_out));
        let terms = if edit.exists() {
            Terms::new()
        } else {
            self.terms(document.api_key_header(), test_action(&converted))?
        };
        Ok(edit.draft_openapi(&converted.terms(), terms, &self.answers)?)
    }

    fn kind(&self) -> anyhow::Result<&'static Kind> {
        let Answers { secrets, values, .. } = &self.answers;
        let is_given = |field| secrets.iter().chain(values).any(|(given, _)| given == field);
        let implied = KINDS.iter().find(|kind| kind.fields().any(is_given)).map(|kind| kind.name);
        let name = self.kind.or(implied).or(secrets.is_empty().then_some("none"));
        let name = name.context("name the secret `token`, `api_key`, `password` or `client_secret`, as in --secret token=STORE:PATH")?;
        KINDS.iter().find(|kind| kind.name == name).context("choose another --kind")
    }

    /// Returns the keys of the file. The fields of the credential are blank, and are filled from the answers.
    fn terms(&self, default_header: Option<&str>, default_test: Option<String>) -> anyhow::Result<Terms> {
        let kind = self.kind()?;
        let mut terms = json!({ "kind": kind.name });
        for field in kind.fields() {
            let is_value = self.answers.values.iter().any(|(given, _)| given == field)
                || kind.user_field == Some(field)
                    && self.answers.secrets.iter().all(|(given, _)| given != field);
            terms[if is_value { "values" } else { "secrets" }][field] = "".into();
        }
        ensure!(self.header.is_none() || kind.name == "api_key", "--header is only for the kind `api_key`");
        if let Some(header) = self.header.or(default_header).filter(|_| kind.name == "api_key") {
            terms["headers"][header] = "{{api_key}}".into();
        }
        ensure!(
            self.token_url.is_some() == (kind.name == "oauth2_client_creds"),
            "give --token-url with the kind `oauth2_client_creds`, and with no other kind"
        );
        if let Some(url) = self.token_url {
            terms["oauth"]["token_url"] = url.into();
        }
        let mut terms: Terms = serde_json::from_value(terms)?;
        let lists = [
            ("paths", Vec::from_iter(self.paths.iter().map(ToString::to_string))),
            ("methods", Vec::from_iter(self.methods.iter().map(ToString::to_string))),
        ];
        terms.extend(
            lists
                .into_iter()
                .filter(|(_, list)| !list.is_empty())
                .map(|(key, list)| (key.into(), list.into())),
        );
        let origin =
            self.answers.origins.first().filter(|_| self.answers.origins.len() > 1 && self.openapi.is_none());
        let default_test = default_test
            .map(|test| format!("{}{test}", origin.map_or("", |origin| origin.trim_end_matches('/'))));
        terms.extend(self.test.map(str::to_owned).or(default_test).map(|test| ("test".into(), test.into())));
        Ok(terms)
    }
}

/// Fails if the connection's file exists.
pub fn refuse_existing(edit: &ConnectionEdit) -> anyhow::Result<()> {
    let revoked = if edit.tombstone().is_none() { ", and revoked" } else { "" };
    ensure!(!edit.exists(), "{} is there already{revoked}; give another --name", edit.file().display());
    Ok(())
}

/// Chooses a read that needs no input.
fn test_action(converted: &Converted) -> Option<String> {
    let needs_input =
        |action: &Value| action["input"]["required"].as_array().is_some_and(|names| !names.is_empty());
    let reads = converted
        .actions
        .iter()
        .filter(|(_, action)| action["method"] == "GET" && action["class"] == "read" && !needs_input(action));
    let rank = |(_, action): &(&String, &Value)| {
        let path = action["path"].as_str().unwrap_or_default();
        (!TEST_WORDS.iter().any(|word| path.contains(word)), path.len())
    };
    reads.min_by_key(rank).map(|(name, _)| name.clone())
}
