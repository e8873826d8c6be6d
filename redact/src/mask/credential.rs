//! Finds credentials that are not the connection's own: well-known tokens, private keys, passwords in URLs, and the
//! values of fields such as `password`.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr2_iter, memmem};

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

/// A field holds a credential if its name ends in one of these. `token` alone is handled apart, because
/// `next_page_token` is not a credential.
const FIELD_NAMES: [&str; 16] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "secretkey",
    "accesskey",
    "privatekey",
    "accesstoken",
    "refreshtoken",
    "authtoken",
    "apitoken",
    "sessiontoken",
    "privatetoken",
    "clienttoken",
    "authorization",
];

pub(super) fn find(text: &[u8], mut found: impl FnMut(Range<usize>)) {
    let mut from = 0;
    for separator in memchr2_iter(b':', b'=', text) {
        if separator >= from
            && let Some(value) = url_password(text, separator).or_else(|| field_value(text, separator))
        {
            from = value.end;
            found(value);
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

/// Whether `text` ends inside a private key, so that the next line may continue the key.
pub(super) fn ends_inside_private_key(text: &[u8]) -> bool {
    let recent = &text[text.len().saturating_sub(MAX_PEM_BYTES)..];
    let begin = memmem::find_iter(recent, PEM_BEGIN).last();
    begin.and_then(|at| private_key(&recent[at..])).is_some_and(|(_, has_ended)| !has_ended)
}

/// The password in `scheme://user:password@host`, where `colon` ends the scheme.
fn url_password(text: &[u8], colon: usize) -> Option<Range<usize>> {
    let rest = text[colon..].strip_prefix(b"://")?;
    let authority = &rest[..length_while(rest, |byte| byte > b' ' && !matches!(byte, b'/' | b'"' | b'?'))];
    let user_info = &authority[..authority.iter().rposition(|&byte| byte == b'@')?];
    let user = user_info.iter().position(|&byte| byte == b':')?;
    Some(colon + 4 + user..colon + 3 + user_info.len()).filter(|password| !password.is_empty())
}

/// The value after `separator`, if the name before it is that of a credential.
fn field_value(text: &[u8], separator: usize) -> Option<Range<usize>> {
    let (name, has_quotes) = match &text[..separator] {
        [name @ .., b'"' | b'\''] | [name @ .., b'"' | b'\'', b' '] => (name, true),
        [name @ .., b' '] | name => (name, false),
    };
    if !is_credential_name(name) {
        return None;
    }
    let start = separator + 1 + length_while(&text[separator + 1..], |byte| matches!(byte, b' ' | b'\t'));
    let value = match &text[start..] {
        // Here the quote ends a string of JSON, as in `"Enter your password:",`.
        [b'"', b',' | b'}' | b']', ..] if !has_quotes => return None,
        [quote @ (b'"' | b'\''), rest @ ..] => {
            let mut is_escaped = false;
            let length = length_while(rest, |byte| {
                let goes_on = byte != b'\n' && (is_escaped || byte != *quote);
                is_escaped = byte == b'\\' && !is_escaped;
                goes_on
            });
            start + 1..start + 1 + length
        }
        [b'{' | b'[', ..] => return None,
        rest => {
            let schemes = ["Basic ", "Bearer ", "token "].into_iter();
            let scheme =
                schemes.filter(|scheme| rest.starts_with(scheme.as_bytes())).map(str::len).sum::<usize>();
            let ends: &[u8] = if has_quotes { b"\"\\,}]" } else { b"\"\\&<" };
            start + scheme
                ..start + scheme + length_while(&rest[scheme..], |byte| byte > b' ' && !ends.contains(&byte))
        }
    };
    let is_hidden_or_absent =
        matches!(&text[value.clone()], b"" | b"null" | b"true" | b"false" | b"[REDACTED]");
    (!is_hidden_or_absent).then_some(value)
}

fn is_credential_name(before: &[u8]) -> bool {
    // Every field of a JSON body comes here, so most names must be ruled out by their last two letters.
    let ending = before.last_chunk::<2>().map(|ending| ending.map(|byte| byte | 0x20));
    if !matches!(ending.as_ref(), Some(b"rd" | b"wd" | b"se" | b"et" | b"ey" | b"en" | b"on")) {
        return false;
    }
    let word =
        before.iter().rev().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    let (mut name, mut first) = ([0; 16], 16);
    for letter in word.take(32).filter(|byte| byte.is_ascii_alphanumeric()).take(name.len()) {
        first -= 1;
        name[first] = letter.to_ascii_lowercase();
    }
    // The names of environment variables are in upper case, as in `GITHUB_TOKEN`.
    &name[first..] == b"token"
        || before.ends_with(b"_TOKEN")
        || FIELD_NAMES.iter().any(|ending| name.ends_with(ending.as_bytes()))
}

fn length_while(text: &[u8], mut goes_on: impl FnMut(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| goes_on(byte)).count()
}
