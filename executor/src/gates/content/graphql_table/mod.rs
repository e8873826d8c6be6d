//! Judges a GraphQL request by the connection's `[graphql]` table (LEGATE-SEC-028).
//!
//! The rest of `content` reads a request in every way that some server would. This module does the opposite: it accepts
//! only the forms that all servers read in one way, and refuses the others.

mod document;
mod request;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use legate_policy::{Class, Graphql};
use legate_protocol::{Code, sha256};

use self::document::Document;
use self::request::{HttpRequest, Params};
use super::scan::Scan;
use super::{Effect, WithinLimits, header_as_sent};
use crate::offload;
use crate::refusal::Refusal;

/// Parsing GraphQL is many times slower than searching it.
const LIGHT_BYTES: usize = 2 << 10;
/// This covers all the documents of a request together.
const MAX_DOCUMENT_BYTES: usize = 128 << 10;

/// Refuses a request whose meaning is not certain. `why` must not quote the request.
fn unjudgeable(why: &str) -> Refusal {
    Refusal::new(Code::InvalidRequest, "graphql", format!("the GraphQL request cannot be judged: {why}"))
}

fn too_large(why: &str) -> Refusal {
    Refusal::new(Code::SizeExceeded, "graphql", format!("the GraphQL request is too large: {why}"))
}

fn not_allowed(why: &str) -> Refusal {
    Refusal::new(Code::OutsideConnection, "graphql", format!("the GraphQL request is not allowed: {why}"))
}

pub(super) async fn judge(job: &WithinLimits<'_>, scan: &Scan) -> Result<Effect, Refusal> {
    let request = HttpRequest {
        method: job.method,
        query: job.url.query().map(|query| query.as_str().to_owned()).unwrap_or_default(),
        content_type: header_as_sent(job, &CONTENT_TYPE),
        is_compressed: !header_as_sent(job, &CONTENT_ENCODING).is_empty(),
        body: job.body.clone(),
    };
    let is_light = request.query.len() + request.body.len() <= LIGHT_BYTES;
    let (connection, may_reshape, may_have_mutation) =
        (job.connection.clone(), !job.has_field_filter(), scan.has_mutation);
    let work = move || {
        let table =
            connection.graphql.as_ref().ok_or_else(|| unjudgeable("the connection has no [graphql]"))?;
        let batch = request.params(connection.query_keys.as_deref().unwrap_or_default())?;
        if batch.iter().filter_map(|params| params.query.as_deref()).map(str::len).sum::<usize>()
            > MAX_DOCUMENT_BYTES
        {
            return Err(too_large("its documents are over 128 KiB; pass large values as variables"));
        }
        if !may_reshape && request.body.trim_ascii_start().starts_with(b"[") {
            return Err(not_allowed(
                "it is a batch, whose response has the fields where a filter would miss them; send one operation at a time",
            ));
        }
        let mut judge = Judge {
            table,
            may_reshape,
            effect: Effect { writes: 0, ..Effect::write_if(None) },
            has_mutation: false,
        };
        batch.iter().try_for_each(|params| judge.add(params))?;
        if may_have_mutation && !judge.has_mutation {
            return Err(unjudgeable(
                "some servers would find a mutation outside its document; pass such text as a variable",
            ));
        }
        Ok(judge.effect)
    };
    offload::run_on_request(is_light, work).await?
}

/// Adds up the operations of one request.
struct Judge<'t> {
    table: &'t Graphql,
    /// Whether a request may move fields to other places in the response, where a filter would miss them.
    may_reshape: bool,
    effect: Effect,
    /// Whether a document defines a mutation, even one that the request does not run.
    has_mutation: bool,
}

impl Judge<'_> {
    fn add(&mut self, params: &Params) -> Result<(), Refusal> {
        match (&params.query, &params.stored_id) {
            // A server may run the stored document and ignore the text, or store the text under that id.
            (Some(text), Some(id))
                if id.trim_start_matches("sha256:") != hex::encode(sha256(text.as_bytes())) =>
            {
                Err(unjudgeable(
                    "it has both a document and an id that is not that document's SHA-256; send only one of them",
                ))
            }
            (Some(text), _) => self.add_document(text, params.operation_name.as_deref()),
            (None, Some(id)) => {
                let class = self.table.persisted_queries.get(id).copied().ok_or_else(|| {
                    not_allowed("it runs a stored document that is not among the `persisted_queries`; send the document's text")
                })?;
                self.raise(
                    class,
                    usize::from(class != Class::Read),
                    "`persisted_queries` lists its document as a write",
                );
                Ok(())
            }
            (None, None) => Err(unjudgeable("it has no `query`")),
        }
    }

    fn add_document(&mut self, text: &str, operation_name: Option<&str>) -> Result<(), Refusal> {
        let document = Document::parse(text)?;
        self.has_mutation |= document.has_mutation();
        let operation = document.operation(operation_name)?;
        if operation.depth > self.table.max_depth as usize {
            return Err(too_large(&format!(
                "it nests fields more than {} deep; ask for less, or raise `max_depth`",
                self.table.max_depth
            )));
        }
        if operation.has_alias && !self.may_reshape {
            return Err(not_allowed(
                "it has an alias, which could rename a field that a filter removes; leave the aliases out",
            ));
        }
        if document.has_other_directive && !self.may_reshape {
            return Err(not_allowed(
                "it has a directive such as `@defer`, which could move a field that a filter removes; use only `@skip` and `@include`",
            ));
        }
        if operation.is_mutation {
            self.raise(Class::WriteReversible, 0, "it runs a GraphQL mutation");
        }
        for (&field, &count) in operation.root_fields.iter().filter(|(field, _)| **field != "__typename") {
            if operation.is_mutation {
                let class = self.table.class_of_mutation(field);
                self.raise(
                    class,
                    count,
                    "it runs a GraphQL mutation that `mutations` does not list as reversible",
                );
            } else if self.table.queries.as_ref().is_some_and(|allowed| !allowed.contains(field)) {
                return Err(not_allowed(&format!(
                    "its root field `{field:.64}` is not among the `queries` under [graphql]"
                )));
            }
        }
        Ok(())
    }

    fn raise(&mut self, class: Class, writes: usize, reason: &'static str) {
        self.effect.writes += writes;
        if class > self.effect.min_class {
            (self.effect.min_class, self.effect.reason) = (class, Some(reason));
        }
    }
}
