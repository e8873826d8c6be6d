//! Tells whether text is a GraphQL document with a mutation in it.
//!
//! The text may also be PromQL, SQL or a search, so a syntax error alone proves nothing. There are two modes:
//!
//! - While every server would read the tokens in the same way, only a definition that starts with `mutation` counts.
//! - If a token is ambiguous, anything that looks like the start of a mutation counts, even in a string or a comment.

use apollo_parser::{Lexer, Token, TokenKind};

use super::text::{self, is_name_byte, split_while};

const READING_KEYWORDS: [&str; 3] = ["query", "subscription", "fragment"];
const SCHEMA_KEYWORDS: [&str; 9] =
    ["schema", "scalar", "type", "interface", "union", "enum", "input", "directive", "extend"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Document {
    /// The text is GraphQL, and none of its operations is a mutation.
    Queries,
    /// Some server may run a mutation for the text, whichever operation the request names.
    Mutation,
    /// The text starts like GraphQL and has a syntax error, but nothing in it could start a mutation.
    Malformed,
    /// The text is in another language. Every GraphQL server rejects it before reaching any mutation.
    Other,
}

pub(super) fn classify(text: &str) -> Document {
    read_definitions(text).unwrap_or_else(|| match may_hold_mutation(text.as_bytes()) {
        true => Document::Mutation,
        false => Document::Malformed,
    })
}

/// Returns `None` if servers might disagree on where the definitions start.
fn read_definitions(text: &str) -> Option<Document> {
    let (mut definitions, mut is_open) = (0_usize, false);
    let (mut braces, mut parentheses) = (0_usize, 0_usize);
    for token in Lexer::new(text) {
        let token = match token {
            Ok(token) => token,
            // No server skips a character such as `<`, `*` or `%` at the start.
            Err(error) if definitions == 0 && starts_with_symbol(error.data()) => {
                return Some(Document::Other);
            }
            // These belong to JSON, LogQL or TraceQL, as in `{app!~"a"}` or `{span.name="a"}`.
            Err(error)
                if is_open && parentheses == 0 && error.data().starts_with(['"', '~', '.', '<', '>']) =>
            {
                return Some(Document::Other);
            }
            Err(_) => return None,
        };
        let rest = text.as_bytes().get(token.index() + token.data().len()..)?;
        if is_ambiguous(&token, rest) {
            return None;
        }
        match token.kind() {
            TokenKind::Whitespace | TokenKind::Comma | TokenKind::Comment | TokenKind::Eof => continue,
            // This is the description of the next definition.
            TokenKind::StringValue if !is_open => continue,
            _ if is_open => {}
            TokenKind::Name if is_keyword(&token, &["mutation"]) => {
                return starts_operation(rest, rest.contains(&b'{')).then_some(Document::Mutation);
            }
            TokenKind::Name if is_keyword(&token, &SCHEMA_KEYWORDS) => return None,
            kind if kind == TokenKind::LCurly || is_keyword(&token, &READING_KEYWORDS) => {
                (definitions, is_open) = (definitions + 1, true);
            }
            _ => return (definitions == 0).then_some(Document::Other),
        }
        match token.kind() {
            TokenKind::LCurly => braces += 1,
            TokenKind::LParen => parentheses += 1,
            TokenKind::RParen => parentheses = parentheses.checked_sub(1)?,
            TokenKind::RCurly => {
                braces = braces.checked_sub(1)?;
                is_open = braces > 0 || parentheses > 0;
            }
            // GraphQL has values only in arguments and variables, so this is JSON or another language.
            TokenKind::StringValue | TokenKind::Eq if parentheses == 0 => return Some(Document::Other),
            // A lenient server may take a number for part of a name.
            TokenKind::Int | TokenKind::Float if parentheses == 0 => return None,
            _ => {}
        }
    }
    (!is_open).then_some(if definitions > 0 { Document::Queries } else { Document::Other })
}

fn starts_with_symbol(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_punctuation() && first != '"')
}

fn is_keyword(token: &Token<'_>, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| token.data().eq_ignore_ascii_case(keyword))
}

/// Whether some server may end this comment or string at a different position.
pub(super) fn is_ambiguous(token: &Token<'_>, rest: &[u8]) -> bool {
    let may_end_a_line = |c: char| c.is_control() && c != '\t' || matches!(c, '\u{2028}' | '\u{2029}');
    match (token.kind(), token.data().strip_prefix(r#"""""#)) {
        (TokenKind::Comment, _) => {
            token.data().contains(may_end_a_line) || rest.starts_with(b"\r") && !rest.starts_with(b"\r\n")
        }
        (TokenKind::StringValue, Some(block)) => {
            block.trim_end_matches('"').contains(['"', '\\']) || rest.starts_with(b"\"")
        }
        _ => false,
    }
}

/// Whether `mutation` appears anywhere in `text` in the way that it would at the start of an operation.
pub(super) fn may_hold_mutation(text: &[u8]) -> bool {
    let after_last_brace = memchr::memrchr(b'{', text).map(|brace| text.len() - brace);
    text::after_each_whole(text, "mutation")
        .any(|rest| starts_operation(rest, after_last_brace.is_some_and(|length| length <= rest.len())))
}

/// Whether `rest`, which follows the keyword, could be the rest of an operation. It looks only a few words ahead.
fn starts_operation(rest: &[u8], has_brace: bool) -> bool {
    fn skip_blanks(text: &[u8]) -> &[u8] {
        split_while(text, |byte| !byte.is_ascii_graphic() || *byte == b',').1
    }
    fn skip_name(text: &[u8]) -> &[u8] {
        skip_blanks(split_while(skip_blanks(text), is_name_byte).1)
    }
    has_brace
        && match skip_name(rest) {
            [b'#', ..] => true,
            [b'(', variables @ ..] => matches!(skip_blanks(variables), [b'$' | b')' | b'#' | b'"', ..]),
            [b'@', directive @ ..] => matches!(skip_name(directive), [b'{' | b'(' | b'@' | b'#', ..]),
            // In PromQL, `mutation{job="a"}` selects a metric. A GraphQL field is never followed by a comparison.
            [b'{', fields @ ..] => {
                !matches!(skip_blanks(fields), [b'}' | b'"', ..])
                    && !matches!(skip_name(fields), [b'=', ..] | [b'!', b'=' | b'~', ..])
            }
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use apollo_parser::Parser;
    use apollo_parser::cst::Definition;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_mutation_is_found_in_every_variant() {
        for text in [
            "mutation{a}",
            "\u{feff} , mutation , Name ($a: Int = 1) @b { a }",
            "mutation @b { a }",
            "mutation # why\n{ a }",
            "mutation { ...on Mutation { a } }",
            "MUTATION { a }",
            "\"Described.\" mutation { a }",
            r##"""" " """ mutation{a} #""##,
            "{} mutation { a }",
            "query A($b: C = {d: \"}\"}) { a } mutation B { b }",
            "fragment F on Mutation { a } mutation { ...F }",
            "scalar query mutation { a }",
            "mutation { a(b: 'lenient') }",
            "\u{a0}mutation\u{a0}{ a }",
            "# ends early\u{2028}mutation { a }",
            "# ends late\rnonsense\nmutation { a }",
            r#"{ a(b: """\\""") } mutation { a } # """) }"#,
            "{ a(b: \"two\nlines\") } mutation { a }",
        ] {
            assert_eq!(classify(text), Document::Mutation, "{text}");
        }
    }

    #[test]
    fn the_word_alone_is_no_mutation() {
        for text in [
            "{ mutation { a } }",
            "query mutation { a }",
            "{ __schema { mutationType { name } } } fragment F on Mutation { a }",
            "# mutation { a }\r\n{ a(b: \"mutation { a }\", c: \"\"\"\nmutation { a }\n\"\"\") }",
        ] {
            assert_eq!(classify(text), Document::Queries, "{text}");
        }
        for text in [
            "mutation",
            "mutation testing #12",
            "mutation{job=\"a\"}",
            "mutation {job!~\"a\"} / mutation{} @ 1609746000",
            "mutation or up{job=\"a\"}",
            "sum by (mutation) (rate(mutation_total{job=\"a\"}[5m]))",
            "{job=\"a\"} |~ `mutation`",
            "SELECT 'mutation { a }' FROM mutation",
            "type:issue mutation (draft)",
        ] {
            assert!(matches!(classify(text), Document::Other | Document::Malformed), "{text}");
        }
    }

    fn definition() -> impl Strategy<Value = String> {
        let head = prop::sample::select(
            &[
                "",
                "query",
                "query mutation",
                "mutation",
                "mutation query($a: B = {c: 1})",
                "fragment mutation on Mutation",
            ][..],
        );
        let gap = prop::sample::select(&[" ", ",", "\n", "#mutation{a}\n", "#}\"\r\n", " @mutation "][..]);
        let fields = prop::sample::select(
            &["a", "mutation{a}", r#"a(b:"\"}mutation{a}")"#, r#"a(b:"""}mutation{a}""")"#, "...on B{a}"][..],
        );
        (head, gap, fields).prop_map(|(head, gap, fields)| format!("{head}{gap}{{{fields}}}"))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_a_full_parser(definitions in prop::collection::vec(definition(), 1..4)) {
            let text = definitions.concat();
            let tree = Parser::new(&text).parse();
            prop_assume!(tree.errors().len() == 0);
            let has_mutation = tree.document().definitions().any(|definition| match definition {
                Definition::OperationDefinition(operation) => {
                    operation.operation_type().is_some_and(|kind| kind.mutation_token().is_some())
                }
                _ => false,
            });
            prop_assert_eq!(classify(&text), if has_mutation { Document::Mutation } else { Document::Queries }, "{}", text);
        }
    }
}
