//! The page that asks whether to trust a certificate. Only the certificate that was shown can be pinned
//! (LEGATE-SEC-014).

use legate_dial::{PeerCertificate, Pin};
use serde_json::{Value, json};

use super::connections_of;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::page::views::content_digest;
use crate::page::views::preview::preview;
use crate::policy_edit::PolicyEdit;

const CHANGED_SINCE_SHOWN: &str = "Nothing was pinned: the device or the files have changed since you looked. Review the current details below.";

pub(super) struct TrustPrompt<'a> {
    pub(super) route: &'a str,
    pub(super) name: &'a str,
    pub(super) origin: String,
    pub(super) shown: &'a PeerCertificate,
    pub(super) old: Option<Pin>,
    pub(super) new: Option<Pin>,
    /// For a button pairing, the instruction for the admin and the connection that would be written.
    pub(super) button: Option<Value>,
    pub(super) hidden: Value,
    pub(super) edit: &'a PolicyEdit<'a>,
}

impl TrustPrompt<'_> {
    pub(super) async fn show_unless_confirmed(self, request: &PageRequest) -> anyhow::Result<Option<Reply>> {
        let Self { shown, name, .. } = self;
        let text = |pin: Option<Pin>| pin.map(|pin| pin.to_string());
        let mut context = json!({
            "route": self.route, "device": name, "origin": self.origin, "old": text(self.old), "new": text(self.new),
            "certificate": shown.certificate.to_string(), "public_key": shown.public_key.to_string(),
            "subject": shown.subject, "issuer": shown.issuer, "valid_until": shown.valid_until,
            "senders": connections_of(name, request), "button": self.button, "hidden": self.hidden, "preview": preview(self.edit, request)?,
        });
        let seal = content_digest(&context.to_string());
        match request.fields.given("seal") {
            Some(given) if given == seal => return Ok(None),
            Some(_) => request.add_notice(Severity::Bad, CHANGED_SINCE_SHOWN),
            None => {}
        }
        context["seal"] = seal.into();
        request.show("pin.html", context).await.map(Some)
    }
}
