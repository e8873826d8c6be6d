//! Times the load of a large `allowlist.toml`, and one verdict against it.
//!
//! Arguments are files of ranges, which are measured as one more list.

use std::error::Error;
use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use legate_allowlist::{Method, Network, Request, RequestUrl};
use legate_authoring::{EntryKind, Import};
use legate_policy::ConfigDir;

const NETWORKS: u32 = 100_000;
const VERDICTS: u32 = 1_000_000;
const ROUNDS: usize = 5;
const LOAD_TARGET: Duration = Duration::from_secs(1);
const VERDICT_TARGET: Duration = Duration::from_micros(2);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let mut from_files = Vec::new();
    for file in arguments.iter().filter(|argument| !argument.starts_with("--")) {
        from_files.extend(
            Import::read(&std::fs::read(file)?, None, &Default::default(), EntryKind::Allow)?.networks,
        );
    }
    let block = |index| format!("{}/24", Ipv4Addr::from_bits((11 << 24) + index * 512)).parse();
    let generated: Vec<Network> = (0..NETWORKS).map(block).collect::<Result<_, _>>()?;

    let mut met = true;
    for (source, networks) in [("generated", generated), ("from files", from_files)] {
        if networks.is_empty() {
            continue;
        }
        let quoted: Vec<_> = networks.iter().map(|network| format!("\"{network}\"")).collect();
        let rule = |(index, list): (usize, &String)| {
            format!("[[allow]]\nname = \"r{index}\"\nnetworks = [{list}]\n\n")
        };
        let one_rule = rule((0, &quoted.join(",\n")));
        let many_rules: String = quoted.iter().enumerate().map(rule).collect();
        let expiring = many_rules.replace("\n\n", "\nexpires = 2999-01-01\n\n");
        let addresses = probes(&networks)?;
        for (shape, text) in
            [("one rule", one_rule), ("a rule each", many_rules), ("each expiring", expiring)]
        {
            met &= measure(&format!("{} networks, {source}, {shape}", networks.len()), &text, &addresses)?;
        }
    }
    if met { Ok(()) } else { Err("a load took 1 s or more, or a verdict 2 µs or more".into()) }
}

/// Returns the addresses to look up. Half are inside networks from all over the list, and most others are
/// outside.
fn probes(networks: &[Network]) -> Outcome<Vec<IpAddr>> {
    let scattered = |index: u32| index.wrapping_mul(2_654_435_761);
    let mut addresses = Vec::new();
    for index in 0..VERDICTS / 2 {
        let network = networks[scattered(index) as usize % networks.len()].to_string();
        let inside: IpAddr = network.split(['/', '-']).next().unwrap_or_default().parse()?;
        let beside = match inside {
            IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() ^ 256),
            IpAddr::V6(_) => Ipv4Addr::from_bits(scattered(index)),
        };
        addresses.extend([inside, beside.into()]);
    }
    Ok(addresses)
}

fn measure(label: &str, text: &str, addresses: &[IpAddr]) -> Outcome<bool> {
    let folder = tempfile::tempdir()?;
    let directory = ConfigDir::new(folder.path());
    std::fs::write(directory.allowlist_file(), text)?;
    let url = RequestUrl::parse("https://api.corp.example/v1/status")?;
    let request = Request {
        origin: url.origin().ok_or("no origin")?,
        method: Some(Method::Get),
        path: Some(url.path()),
    };

    let (load, rules) = median(|| directory.rules());
    let allowlist = &rules?.allowlist;
    let is_allowed = |&&address: &&IpAddr| allowlist.verdict(black_box(request), Some(address)).is_allowed();
    let (verdicts, allowed) = median(|| addresses.iter().filter(is_allowed).count());
    let (review, _) = median(|| allowlist.review(true));
    let verdict = verdicts / VERDICTS;
    println!(
        "{label}: load {load:.0?}, verdict {verdict:?} ({allowed} of {VERDICTS} allowed), review {review:.0?}"
    );
    Ok(load < LOAD_TARGET && verdict < VERDICT_TARGET)
}

fn median<T>(work: impl Fn() -> T) -> (Duration, T) {
    let timed = |_| {
        let start = Instant::now();
        let result = black_box(work());
        (start.elapsed(), result)
    };
    let mut rounds: Vec<_> = (0..ROUNDS).map(timed).collect();
    rounds.sort_by_key(|(time, _)| *time);
    rounds.swap_remove(ROUNDS / 2)
}
