//! Reads and verifies audit lines that come from several replicas, as a SIEM holds them (LEGATE-SEC-011).
//!
//! The lines may be in any order, may be repeated, and may be mixed with other text, such as the agent's log. Each
//! line names the hash of the line before it, so the chains are rebuilt from the hashes alone.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::files::MAX_LINE_BYTES;
use super::hash_links::present;
use super::verify::MAX_LOCATIONS;

/// Each line takes about 200 bytes of memory.
const MAX_LINES: usize = 20_000_000;

/// The first half of a line's SHA-256, which is enough to tell lines apart.
type Id = [u8; 16];

/// A file's index, and a line number in that file.
type Place = (u32, u32);

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "v")]
    _version: u32,
    #[serde(default, deserialize_with = "present")]
    prev: Option<Option<String>>,
    prev_evidence: Option<String>,
    agent: Option<String>,
    instance: Option<String>,
    time: Timestamp,
    #[serde(rename = "event")]
    _event: String,
}

/// Calls `visit` once with each different audit line in `files`, without its line ending. `-` is standard input.
/// Returns at how many places lines are missing from the middle of an instance's chain.
pub fn read_merged(files: &[PathBuf], mut visit: impl FnMut(&[u8])) -> io::Result<usize> {
    let mut chains = Chains::default();
    read_lines(files, |bytes, line, hash, place| {
        visit(bytes);
        chains.add(line, hash, place);
    })?;
    let known: HashSet<_> = chains.links.iter().map(|link| id_of(&link.hash)).collect();
    let mut started = HashSet::new();
    let starts = chains.links.iter().filter(|link| link.prev.is_none_or(|prev| !known.contains(&prev)));
    let named = starts.filter(|link| chains.instances[link.author as usize].instance.is_some());
    Ok(named.filter(|link| !started.insert(link.author)).count())
}

fn read_lines(files: &[PathBuf], mut visit: impl FnMut(&[u8], Line, [u8; 32], Place)) -> io::Result<u64> {
    let (mut seen, mut skipped, mut bytes) = (HashSet::new(), 0, Vec::new());
    for (file, index) in files.iter().zip(0..) {
        let about = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", file.display()));
        let (mut reader, mut has_audit_line) = (open(file).map_err(about)?, false);
        for number in 1..=u32::MAX {
            bytes.clear();
            if reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).map_err(about)? == 0 {
                break;
            }
            if !bytes.ends_with(b"\n") {
                reader.skip_until(b'\n').map_err(about)?;
            }
            let text = bytes.trim_ascii();
            let Some(line) = serde_json::from_slice::<Line>(text).ok().filter(|line| line.prev.is_some())
            else {
                skipped += u64::from(!text.is_empty());
                continue;
            };
            let hash = legate_protocol::sha256(text);
            has_audit_line = true;
            if seen.insert(id_of(&hash)) {
                visit(text, line, hash, (index, number));
            }
            if seen.len() > MAX_LINES {
                return Err(io::Error::other(
                    "there are over 20 million audit lines; give a shorter time, or fewer replicas",
                ));
            }
        }
        if !has_audit_line {
            let why = "it has no audit line; export the raw events, uncompressed, with each line exactly as the agent wrote it";
            return Err(about(io::Error::other(why)));
        }
    }
    Ok(skipped)
}

fn open(file: &Path) -> io::Result<impl BufRead> {
    let bytes: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

fn id_of(hash: &[u8; 32]) -> Id {
    std::array::from_fn(|index| hash[index])
}

/// The result of verifying merged lines. A location is written `FILE:LINE`.
#[derive(Debug, Default, Serialize)]
pub struct MergedVerification {
    /// How many different audit lines were checked.
    pub lines: u64,
    /// How many lines were not audit lines.
    pub skipped: u64,
    /// The lines of each instance.
    pub instances: Vec<InstanceLines>,
    /// The locations of up to 100 lines that do not continue their instance's chain.
    pub breaks: Vec<String>,
    /// Whether the chain of evidence is whole in every instance, whatever other lines are missing.
    pub evidence_is_whole: bool,
    /// What the head that the caller supplied proves. This is `None` if no line has that hash.
    pub proved: Option<Proved>,
}

/// The line that has a saved head, and the lines that lead to it.
#[derive(Debug, Serialize)]
pub struct Proved {
    /// How many lines they are.
    pub lines: u64,
    /// The time of the first of them.
    pub from: Timestamp,
    /// The time of the head's line.
    pub until: Timestamp,
    /// How many other lines have an earlier time than the head, and either the head's instance or no instance.
    pub earlier_unproved: u64,
}

/// The lines that one instance wrote.
#[derive(Debug, Serialize)]
pub struct InstanceLines {
    /// The agent's id.
    pub agent: Option<String>,
    /// The instance's id.
    pub instance: Option<String>,
    /// How many lines it wrote.
    pub lines: u64,
    /// The time of its earliest line.
    pub from: Timestamp,
    /// The time of its latest line.
    pub until: Timestamp,
    /// Whether the line before its first line is missing, as it is in an export of a span of time.
    pub starts_mid_chain: bool,
    /// The hash of its last line.
    pub head: Option<String>,
}

struct Link {
    hash: [u8; 32],
    prev: Option<Id>,
    prev_evidence: Option<Id>,
    time: Timestamp,
    author: u32,
    place: Place,
}

/// The lines that have been read, and the instances that wrote them.
#[derive(Default)]
struct Chains {
    authors: BTreeMap<(Option<String>, Option<String>), usize>,
    instances: Vec<InstanceLines>,
    links: Vec<Link>,
}

impl Chains {
    fn add(
        &mut self,
        Line { prev, prev_evidence, agent, instance, time, .. }: Line,
        hash: [u8; 32],
        place: Place,
    ) {
        let author = *self.authors.entry((agent.clone(), instance.clone())).or_insert_with(|| {
            self.instances.push(InstanceLines {
                agent,
                instance,
                lines: 0,
                from: time,
                until: time,
                starts_mid_chain: false,
                head: None,
            });
            self.instances.len() - 1
        });
        let own = &mut self.instances[author];
        (own.lines, own.from, own.until) = (own.lines + 1, own.from.min(time), own.until.max(time));
        // A link that is not a hash matches no line.
        let id = |hash: String| id_of(&hex::FromHex::from_hex(hash).unwrap_or_default());
        let (prev, prev_evidence) = (prev.flatten().map(id), prev_evidence.map(id));
        self.links.push(Link { hash, prev, prev_evidence, time, author: author as u32, place });
    }
}

/// A head proves only the lines that lead to it. Anyone could have added the others.
fn prove(head: &Link, links: &[Link], instances: &[InstanceLines]) -> Proved {
    let mut others: HashMap<_, _> = links.iter().map(|link| (id_of(&link.hash), link)).collect();
    let (mut next, mut from) = (Some(id_of(&head.hash)), head.time);
    while let Some(link) = next.and_then(|id| others.remove(&id)) {
        (next, from) = (link.prev, link.time);
    }
    let may_be_own =
        |link: &Link| link.author == head.author || instances[link.author as usize].instance.is_none();
    let earlier = others.values().filter(|link| link.time < head.time && may_be_own(link));
    Proved {
        lines: (links.len() - others.len()) as u64,
        from,
        until: head.time,
        earlier_unproved: earlier.count() as u64,
    }
}

/// Checks that the lines of each instance form one chain, and looks for the line whose hash is `expected_head`.
pub fn verify_merged(files: &[PathBuf], expected_head: Option<&str>) -> io::Result<MergedVerification> {
    let mut chains = Chains::default();
    let skipped = read_lines(files, |_, line, hash, place| chains.add(line, hash, place))?;
    let Chains { instances, mut links, .. } = chains;
    let mut found = MergedVerification { skipped, instances, ..MergedVerification::default() };
    links.sort_by_key(|link| link.time);

    let expected_head: Option<[u8; 32]> = expected_head.and_then(|head| hex::FromHex::from_hex(head).ok());
    let location = |(file, line): Place| format!("{}:{line}", files[file as usize].display());
    let mut known: HashMap<Id, (u32, bool)> =
        links.iter().map(|link| (id_of(&link.hash), (link.author, false))).collect();
    let mut has_started = vec![false; found.instances.len()];
    for link in &links {
        let own = &mut found.instances[link.author as usize];
        let previous = link.prev.and_then(|prev| known.get_mut(&prev));
        let continues_own = previous.as_ref().is_some_and(|(author, _)| *author == link.author);
        let is_missing_its_previous = link.prev.is_some() && previous.is_none();
        let is_fork = previous.is_some_and(|(_, has_next)| std::mem::replace(has_next, true));
        // Before its first start, each replica writes lines with no instance.
        let may_start_again = own.instance.is_none() && !is_missing_its_previous;
        let starts_again = !continues_own && std::mem::replace(&mut has_started[link.author as usize], true);
        own.starts_mid_chain |= is_missing_its_previous && !starts_again;
        if (is_fork || starts_again && !may_start_again) && found.breaks.len() < MAX_LOCATIONS {
            found.breaks.push(location(link.place));
        }
    }
    let mut has_evidence = HashSet::new();
    let starts_evidence = |link: &&Link| link.prev_evidence.is_some_and(|prev| !known.contains_key(&prev));
    let is_cut_at_start = |link: &Link| found.instances[link.author as usize].starts_mid_chain;
    // An export that starts in the middle of a chain lacks one line of evidence, which several lines may name.
    let missing: HashSet<_> = links
        .iter()
        .filter(starts_evidence)
        .map(|link| (link.author, link.prev_evidence, is_cut_at_start(link)))
        .collect();
    found.evidence_is_whole =
        missing.iter().all(|&(author, _, starts_mid_chain)| starts_mid_chain && has_evidence.insert(author));
    let head = links.iter().find(|link| expected_head == Some(link.hash));
    found.proved = head.map(|head| prove(head, &links, &found.instances));
    for link in
        links.iter().filter(|link| known.get(&id_of(&link.hash)).is_some_and(|(_, has_next)| !has_next))
    {
        found.instances[link.author as usize].head = Some(hex::encode(link.hash));
    }
    found.instances.sort_by(|one, other| (&one.agent, one.from).cmp(&(&other.agent, other.from)));
    found.lines = links.len() as u64;
    Ok(found)
}
