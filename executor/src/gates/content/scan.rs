//! What the readers of a request have found so far.

use legate_allowlist::QueryKey;
use legate_protocol::Code;

use super::graphql::{self, Document};
use crate::refusal::Refusal;

/// The fields, besides `query`, from which GraphQL servers take a document.
const REQUEST_FIELDS: [&str; 4] = ["mutation", "document", "operations", "graphql"];
/// The fields that name a document which the server has stored. Other APIs use these names too.
const ID_FIELDS: [&str; 7] = ["id", "doc_id", "docid", "documentid", "queryid", "query_id", "operationid"];

/// What a GraphQL server may find in a field. Each kind is read in all the ways of the kinds before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Other,
    /// The field holds a GraphQL document.
    Query,
    /// The field holds a GraphQL document, or a whole request as JSON.
    Request,
    /// The field is `extensions`, where a request can name a `persistedQuery`.
    Extensions,
}

impl Field {
    pub(super) fn named(name: &str) -> Self {
        if name.eq_ignore_ascii_case("query") {
            Self::Query
        } else if is_among(name, &REQUEST_FIELDS) {
            Self::Request
        } else if name.eq_ignore_ascii_case("extensions") {
            Self::Extensions
        } else {
            Self::Other
        }
    }
}

/// Why a request's content is refused. No variant quotes the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ContentError {
    MethodOverride,
    FixedKey,
    /// The body cannot be checked. The text says how to fix that.
    Unreadable(&'static str),
}

impl From<ContentError> for Refusal {
    fn from(error: ContentError) -> Self {
        match error {
            ContentError::MethodOverride => Self::new(
                Code::InvalidRequest,
                "method_override",
                "the request holds a field such as `_method`, which may replace the method; send the request with the method that is meant",
            ),
            ContentError::FixedKey => Self::new(
                Code::OutsideConnection,
                "query",
                "the form holds a key that the connection's [query] sets, and the target may prefer it; leave it out",
            ),
            ContentError::Unreadable(why) => Self::new(
                Code::InvalidRequest,
                "body",
                format!("the body cannot be checked for a method override: {why}"),
            ),
        }
    }
}

#[derive(Default)]
pub(super) struct Scan {
    pub(super) is_graphql_path: bool,
    pub(super) has_body: bool,
    /// The keys of the connection's `[query]`, which a form in the body may not set.
    pub(super) fixed_keys: Vec<String>,
    /// The first reason to refuse the request. The readers stop once there is one.
    pub(super) error: Option<ContentError>,
    pub(super) has_mutation: bool,
    /// Whether the request runs a GraphQL document that the agent cannot read.
    pub(super) has_unseen_document: bool,
    /// Whether the body holds a GraphQL document, or a field for one.
    pub(super) has_document: bool,
    /// Whether the URL or the body holds text that a GraphQL server may run.
    pub(super) may_have_query: bool,
    /// Whether the request has a field in which GraphQL clients name a stored document, other than `id`.
    pub(super) has_document_id: bool,
}

impl Scan {
    pub(super) fn refuse(&mut self, error: ContentError) {
        self.error.get_or_insert(error);
    }

    pub(super) fn check(&self) -> Result<(), ContentError> {
        self.error.map_or(Ok(()), Err)
    }

    /// Notes a key at the top of a JSON object.
    pub(super) fn note_key(&mut self, key: &str) {
        if QueryKey::new(key).overrides_method() {
            self.refuse(ContentError::MethodOverride);
        }
    }

    /// Notes a key of a form. Many frameworks merge a form with the URL's query, and let the form win.
    pub(super) fn note_form_key(&mut self, key: &str) {
        let key = QueryKey::new(key);
        if key.overrides_method() {
            self.refuse(ContentError::MethodOverride);
        } else if self.fixed_keys.iter().any(|fixed| key.may_read_as(fixed)) {
            self.refuse(ContentError::FixedKey);
        }
    }

    /// Notes the name of a field that has a value, at any depth outside of `variables`.
    ///
    /// An id counts even if the request also has a query's text. In that case Hot Chocolate and Relay's middleware
    /// run the stored document.
    pub(super) fn note_name(&mut self, name: &str, is_in_extensions: bool) {
        self.has_document_id |= is_among(name, &["doc_id", "documentid"]);
        self.has_unseen_document |= is_in_extensions && name.eq_ignore_ascii_case("persistedQuery")
            || self.is_graphql_path && is_among(name, &ID_FIELDS);
    }

    /// Notes text that a server may take for a GraphQL document.
    pub(super) fn note_document(&mut self, text: &str) -> Document {
        let document = graphql::classify(text);
        self.has_mutation |= document == Document::Mutation;
        self.may_have_query |= document != Document::Other && text.contains('{');
        self.has_document |= document == Document::Queries && self.has_body;
        document
    }

    /// Whether some server may take the request for a GraphQL request.
    pub(super) fn may_be_graphql(&self) -> bool {
        self.is_graphql_path || self.may_have_query || self.has_mutation || self.has_unseen_document
    }

    pub(super) fn write_reason(&self) -> Option<&'static str> {
        if self.has_mutation {
            Some("it carries a GraphQL mutation")
        } else if self.has_unseen_document {
            Some("it runs a stored or encoded GraphQL document, which may be a mutation")
        } else if self.is_graphql_path && self.has_body && !self.has_document {
            Some("its body holds no GraphQL query that the agent can read")
        } else {
            None
        }
    }
}

/// Several servers match a field's name in any case.
fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|listed| name.eq_ignore_ascii_case(listed))
}
