//! The text of a notification, in each format.

use jiff::Timestamp;
use legate_executor::Alert;
use legate_policy::{NotifyEvent, NotifyFormat};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

/// Chat programs turn text into links, mentions and formatting. Without dots, spaces and most other punctuation, the
/// platform's text can be none of those, and cannot pass for a sentence of the agent's.
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_');
const MAX_DETAIL_CHARS: usize = 120;

pub(super) struct Sender {
    pub(super) agent: String,
    pub(super) instance: String,
}

pub(super) struct Message {
    /// Every attempt has the same id, so that a receiver can ignore a repeat.
    pub(super) id: String,
    /// The message's entry in the outbox.
    pub(super) key: (NotifyEvent, String),
    /// The latest of the events, and its time.
    pub(super) alert: Alert,
    pub(super) at: Timestamp,
    /// How many events the message stands for.
    pub(super) count: u64,
    pub(super) attempts: u32,
}

impl Message {
    pub(super) fn render(&self, format: NotifyFormat, sender: &Sender) -> Value {
        let (title, advice) = wording(self.alert.event);
        let subject_name = if self.alert.event == NotifyEvent::BrokenFile { "file" } else { "connection" };
        let subject =
            Some((subject_name, self.alert.subject.clone())).filter(|(_, subject)| !subject.is_empty());
        let details = self.alert.details.iter().map(|(name, text)| (*name, inert(text)));
        let own = [("agent", sender.agent.clone()), ("instance", sender.instance.clone())];
        let facts = Vec::from_iter(own.into_iter().chain(subject).chain(details));

        let repeats = (self.count > 1).then(|| format!("This is the latest of {} such events.", self.count));
        let lines = facts.iter().map(|(name, text)| format!("{name}: {text}"));
        let lines =
            [format!("Legate: {title}")].into_iter().chain(lines).chain(repeats).chain([advice.into()]);
        match format {
            // Slack formats `text`, so it has only fixed words. It never formats `plain_text`.
            NotifyFormat::Slack => {
                let text =
                    json!({ "type": "plain_text", "text": Vec::from_iter(lines).join("\n"), "emoji": false });
                json!({ "text": format!("Legate: {title}"), "blocks": [{ "type": "section", "text": text }] })
            }
            // A `TextRun` is not read as Markdown, unlike a `TextBlock`.
            NotifyFormat::Teams => {
                let block = |text| json!({ "type": "RichTextBlock", "spacing": "None", "inlines": [{ "type": "TextRun", "text": text }] });
                let card = json!({ "type": "AdaptiveCard", "version": "1.2", "body": Vec::from_iter(lines.map(block)) });
                json!({
                    "type": "message",
                    "attachments": [{ "contentType": "application/vnd.microsoft.card.adaptive", "content": card }],
                })
            }
            NotifyFormat::Webhook => {
                let mut data =
                    Map::from_iter(facts.iter().map(|(name, text)| ((*name).into(), text.as_str().into())));
                data.insert("count".into(), self.count.into());
                json!({ "type": self.alert.event, "timestamp": self.at, "data": data })
            }
        }
    }
}

fn inert(text: &str) -> String {
    let encoded = utf8_percent_encode(text, UNSAFE).to_string();
    if encoded.len() > MAX_DETAIL_CHARS { format!("{encoded:.MAX_DETAIL_CHARS$}…") } else { encoded }
}

/// Returns what has happened, and what to do about it.
fn wording(event: NotifyEvent) -> (&'static str, &'static str) {
    match event {
        NotifyEvent::WriteWaiting => {
            ("a write is waiting for approval", "To decide, run: legate confirms list")
        }
        NotifyEvent::Proposal => {
            ("the platform has proposed a connection", "To review it, run: legate connections list")
        }
        NotifyEvent::PinMismatch => (
            "a device's certificate does not match its pin",
            "Calls to the device are refused. Find out why it changed before you run: legate devices repin",
        ),
        NotifyEvent::SecretEchoed => (
            "a secret of a connection appeared in a job",
            "A secret in a response was redacted; keep that path out of the connection. A secret in a request may be known to the platform; replace it.",
        ),
        NotifyEvent::LimitReached => {
            ("a connection has reached a limit", "To see who used it, run: legate audit summary")
        }
        NotifyEvent::BrokenFile => {
            ("a config file has an error, so an edit is not in force", "To see the error, run: legate status")
        }
    }
}
