//! Finds credentials that are not the connection's own: well-known tokens, private keys, passwords in URLs, and the
//! values of fields such as `password`.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::memmem;

use super::credential_field;

const JWT: &str = "eyJ";
const BEARER: &str = "Bearer ";
const PEM_BEGIN: &str = "-----BEGIN ";
/// An RSA key of 16,384 bits is shorter than this in PEM.
const MAX_PEM_BYTES: usize = 16 << 10;

/// How each kind of token starts, and its least length.
const TOKENS: [(&str, usize); 25] = [
    // AWS and Google.
    ("AKIA", 20),
    ("ASIA", 20),
    ("AIza", 39),
    ("ya29.", 40),
    // GitHub and GitLab.
    ("ghp_", 24),
    ("gho_", 24),
    ("ghu_", 24),
    ("ghs_", 24),
    ("ghr_", 24),
    ("github_pat_", 33),
    ("glpat-", 26),
    // Slack.
    ("xoxb-", 20),
    ("xoxp-", 20),
    ("xapp-", 20),
    // Stripe, OpenAI and Anthropic.
    ("sk_live_", 24),
    ("sk_test_", 24),
    ("rk_live_", 24),
    ("whsec_", 30),
    ("sk-", 35),
    // Vault, Grafana and npm.
    ("hvs.", 28),
    ("glsa_", 37),
    ("npm_", 40),
    (JWT, 30),
    (BEARER, 23),
    (PEM_BEGIN, 0),
];

pub(super) fn find(text: &[u8], mut found: impl FnMut(Range<usize>)) {
    let mut from = 0;
    for separator in credential_field::separators(text) {
        if separator < from {
            continue;
        }
        let mut add = |value: Range<usize>| {
            from = value.end;
            found(value);
        };
        match url_password(text, separator) {
            Some(password) => add(password),
            None => _ = credential_field::values(text, separator, &mut add),
        }
    }

    find_tokens(text, found);
}

fn find_tokens(text: &[u8], mut found: impl FnMut(Range<usize>)) {
    #[allow(clippy::expect_used, reason = "the prefixes are constants")]
    static PREFIXES: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let prefixes = TOKENS.map(|(prefix, _)| prefix);
        AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(prefixes).expect("valid prefixes")
    });
    let mut from = 0;
    for prefix_at in PREFIXES.find_iter(text) {
        let (start, (prefix, min_length)) = (prefix_at.start(), TOKENS[prefix_at.pattern().as_usize()]);
        let is_inside_word =
            prefix != PEM_BEGIN && text[..start].last().is_some_and(u8::is_ascii_alphanumeric);
        if start < from || is_inside_word {
            continue;
        }
        let symbols: &[u8] = if matches!(prefix, BEARER | "whsec_") { b"_-.~+/=" } else { b"_-." };
        let rest = &text[prefix_at.end()..];
        let rest =
            &rest[..length_while(rest, |byte| byte.is_ascii_alphanumeric() || symbols.contains(&byte))];
        let end = prefix_at.end() + rest.strip_suffix(b".").unwrap_or(rest).len();
        let token = match prefix {
            PEM_BEGIN => private_key(&text[start..]).map(|(length, _)| start..start + length),
            _ if end - start < min_length => continue,
            "AKIA" | "ASIA" if !rest[..16].iter().all(u8::is_ascii_alphanumeric) => continue,
            BEARER => Some(prefix_at.end()..end),
            // Without dots, this is other JSON in base64, such as a cursor for paging.
            JWT => rest.contains(&b'.').then_some(start..end),
            _ => Some(start..end),
        };
        from = token.as_ref().map_or(end, |token| token.end);
        token.into_iter().for_each(&mut found);
    }
}

/// If `text` starts with a private key in PEM, returns the key's length and whether its end was seen.
fn private_key(text: &[u8]) -> Option<(usize, bool)> {
    memmem::find(&text[..text.len().min(48)], b"PRIVATE KEY")?;
    let text = &text[..text.len().min(MAX_PEM_BYTES)];
    let text_end = memchr::memchr(b'"', text);
    let key = &text[..text_end.unwrap_or(text.len())];
    let end = memmem::find(key, b"-----END ")
        .and_then(|at| Some(at + 10 + memmem::find(&key[at + 5..], b"-----")?));
    Some((end.unwrap_or(key.len()), end.or(text_end).is_some() || key.len() == MAX_PEM_BYTES))
}

/// Whether the next line may continue a credential that starts in `text`.
pub(super) fn may_continue(text: &[u8]) -> bool {
    let recent = &text[text.len().saturating_sub(MAX_PEM_BYTES)..];
    let begin = memmem::find_iter(recent, PEM_BEGIN).last();
    begin.and_then(|at| private_key(&recent[at..])).is_some_and(|(_, has_ended)| !has_ended)
        || credential_field::may_continue(text)
}

/// The password in `scheme://user:password@host`, where `colon` ends the scheme.
fn url_password(text: &[u8], colon: usize) -> Option<Range<usize>> {
    let rest = text[colon..].strip_prefix(b"://")?;
    let authority = &rest[..length_while(rest, |byte| byte > b' ' && !matches!(byte, b'/' | b'"' | b'?'))];
    let user_info = &authority[..authority.iter().rposition(|&byte| byte == b'@')?];
    let user = user_info.iter().position(|&byte| byte == b':')?;
    Some(colon + 4 + user..colon + 3 + user_info.len()).filter(|password| !password.is_empty())
}

pub(super) fn length_while(text: &[u8], mut goes_on: impl FnMut(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| goes_on(byte)).count()
}
