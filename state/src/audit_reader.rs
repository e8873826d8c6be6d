//! Reading the audit record back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// Several times the longest line that the agent writes.
const MAX_LINE_BYTES: u64 = 256 * 1024;

/// Hands each line of the record in `state_dir` to `visit`, oldest first. It takes no lock, so the agent
/// may be running, and a line may be torn or cut short.
pub fn read_audit(state_dir: &Path, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut record = BufReader::new(File::open(state_dir.join("audit.jsonl"))?);
    let mut line = Vec::new();
    while record.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            record.skip_until(b'\n')?;
        }
        visit(&line);
        line.clear();
    }
    Ok(())
}
