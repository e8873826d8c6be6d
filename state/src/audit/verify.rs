//! Verifies the hash chains of the audit log (LEGATE-SEC-011).

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::files::{LogFile, Snapshot};
use super::hash_links::{self, HashLinks, START};

pub(super) const MAX_LOCATIONS: usize = 100;

/// The result of verifying the hash chains. A location is written `FILE:LINE`. Each list has at most 100
/// locations.
#[derive(Debug, Default, Serialize)]
pub struct Verification {
    /// How many lines were checked.
    pub lines: u64,
    /// The hash of the last line.
    pub head: Option<String>,
    /// The hash of the last line of evidence. That line can be found for as long as evidence is kept.
    pub evidence_head: Option<String>,
    /// The locations where a line does not link to the previous line.
    pub breaks: Vec<String>,
    /// The locations where a crash left a partial line. A partial line is not part of the chain.
    pub torn: Vec<String>,
    /// The location of the line whose hash the caller supplied.
    pub head_found_at: Option<String>,
}

impl Verification {
    /// Whether the audit log is intact: no line was tampered with, and the log contains `expected_head` if
    /// that is given.
    pub fn is_intact(&self, expected_head: Option<&str>) -> bool {
        self.breaks.is_empty() && (expected_head.is_none() || self.head_found_at.is_some())
    }
}

/// Follows both chains through every file, and looks for the line whose hash is `expected_head`.
pub fn verify_audit(state_dir: &Path, expected_head: Option<&str>) -> io::Result<Verification> {
    let Snapshot { archive, recent } = Snapshot::open(state_dir)?;
    let mut verifier = Verifier { expected_head, ..Verifier::default() };
    archive.iter().try_for_each(|file| verifier.check_file(file, false))?;
    verifier.archive_head = verifier.found.evidence_head.clone();
    recent.iter().try_for_each(|file| verifier.check_file(file, true))?;

    let Verifier { mut found, missing, archive_head, first_recent_location, .. } = verifier;
    found.breaks.extend(missing.map(|(_, location)| location));
    found
        .breaks
        .extend(archive_head.map(|_| first_recent_location.unwrap_or(state_dir.display().to_string())));
    Ok(found)
}

#[derive(Default)]
struct Verifier<'a> {
    found: Verification,
    expected_head: Option<&'a str>,
    /// The hash of evidence that no longer exists, and the location of the line that links to it. An `expiry`
    /// line must account for the missing evidence.
    missing: Option<(String, String)>,
    /// The hash of the archive's last line. It is cleared once the recent files are seen to continue from
    /// that line. After a crash, the recent files may first repeat the archive's last lines.
    archive_head: Option<String>,
    /// The location of the first line in the recent files that belongs to the evidence chain.
    first_recent_location: Option<String>,
}

#[derive(Deserialize)]
struct Expiry {
    through: String,
}

impl Verifier<'_> {
    fn check_file(&mut self, file: &LogFile, has_every_line: bool) -> io::Result<()> {
        let mut number = 0;
        file.read_from(0, |_, line| {
            number += 1;
            self.check_line(line, has_every_line, &|| format!("{}:{number}", file.path.display()));
            Ok(ControlFlow::Continue(()))
        })
    }

    fn check_line(&mut self, line: &[u8], has_every_line: bool, location: &impl Fn() -> String) {
        let note =
            |locations: &mut Vec<String>| locations.extend((locations.len() < MAX_LOCATIONS).then(location));
        let Some(link) = HashLinks::read(line) else {
            // A crash never leaves a complete JSON value, and other tools would mistake such a value for an
            // audit line. So it counts as a break.
            let first = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>().next();
            return note(if matches!(first, Some(Ok(_))) {
                &mut self.found.breaks
            } else {
                &mut self.found.torn
            });
        };
        let hash = hash_links::hash(line);
        let follows = match &self.found.head {
            _ if !has_every_line => link.is_evidence(),
            None => link.event == START,
            head => link.prev == *head,
        };
        if !(self.follows_evidence(&link, &hash, has_every_line, location) && follows) {
            note(&mut self.found.breaks);
        }
        if link.is_evidence()
            && link.event == "expiry"
            && let Ok(Expiry { through }) = serde_json::from_slice(line)
        {
            self.missing.take_if(|(gone, _)| *gone == through);
        }
        if Some(hash.as_str()) == self.expected_head {
            self.found.head_found_at = Some(location());
        }
        self.found.lines += 1;
        self.found.head = has_every_line.then_some(hash);
    }

    fn follows_evidence(
        &mut self,
        link: &HashLinks,
        hash: &str,
        is_recent: bool,
        location: &impl Fn() -> String,
    ) -> bool {
        let Some(previous) = &link.prev_evidence else { return true };
        let is_first_recent = is_recent && self.first_recent_location.is_none();
        let is_first_kept = self.found.evidence_head.is_none() && self.first_recent_location.is_none();
        if is_first_kept {
            self.missing = previous.clone().map(|gone| (gone, location()));
        }
        if is_first_recent {
            self.first_recent_location = Some(location());
        }
        let follows = is_first_kept || is_first_recent || *previous == self.found.evidence_head;
        self.archive_head.take_if(|head| Some(&*head) == previous.as_ref() || head == hash);
        self.found.evidence_head = if link.is_evidence() { Some(hash.into()) } else { previous.clone() };
        follows
    }
}
