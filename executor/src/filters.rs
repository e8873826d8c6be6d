//! Chooses the filters for a job, and masks what the audit log and the log say about the job (LEGATE-SEC-027).

use std::sync::Arc;

use legate_policy::{Connection, ConnectionState, Policy};
use legate_protocol::{Audience, Code};
use legate_redact::{FilterRule, LabelKey, Masker, ResponseFilter};

use crate::call::Call;
use crate::refusal::Refusal;

/// The keys from which labels are computed.
pub struct LabelKeys {
    /// The key for masks, which the platform must not know. The error says why there is none.
    pub masks: Result<LabelKey, String>,
    /// The key for private addresses. Their labels hide them from a model's provider, and not from the platform.
    pub addresses: LabelKey,
}

impl LabelKeys {
    /// Returns the filter for the response to `call`, or `None` if only secrets are removed from it.
    pub(crate) fn response_filter(
        &self,
        call: &Call,
        rules: &[Arc<FilterRule>],
    ) -> Result<Option<Arc<ResponseFilter>>, Refusal> {
        let address_key = (call.job.audience == Some(Audience::Model)).then_some(self.addresses);
        if rules.is_empty() && address_key.is_none() {
            return Ok(None);
        }
        let key = match rules.iter().any(|rule| rule.masks_values()) {
            true => *self.masks.as_ref().map_err(|why| Refusal::new(Code::Internal, "label_key", why))?,
            false => self.addresses,
        };
        Ok(Some(
            ResponseFilter { rules: rules.into(), key, address_key, removals: call.removals.clone() }.into(),
        ))
    }

    /// Masks text that describes a job, such as its path.
    ///
    /// Every mask of the job's connection applies, whatever its `paths`. A job that has no connection may have been
    /// meant for any of them, so it gets the masks of all.
    pub(crate) fn mask_for_log(&self, text: &mut String, connection: Option<&str>, policy: &Policy) {
        let rules = |connection: &'_ Connection| {
            Vec::from_iter(connection.filters.iter().map(|filter| filter.rule.clone()))
        };
        let mut rules = match connection.and_then(|name| policy.connection_state(name)) {
            Some(ConnectionState::Approved(connection)) => rules(connection),
            _ => policy.connections().flat_map(|connection| rules(connection)).collect(),
        };
        rules.retain(|rule| rule.masks_values());
        if rules.is_empty() {
            return;
        }
        let key =
            self.masks.clone().unwrap_or_else(|_| LabelKey::derive(&legate_protocol::random_bytes::<16>()));
        let masks = rules.iter().flat_map(|rule| rule.masks.iter().copied());
        let masker = Masker::new(masks, rules.iter().flat_map(|rule| &rule.patterns), key);
        *text = masker.mask_line(text);
    }
}
