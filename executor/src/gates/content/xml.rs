//! Looks for a `_METHOD` element in an XML body, from which Slim 3 takes the method.

use super::scan::{ContentError, Scan};
use super::text;

pub(super) fn read(body: &[u8], scan: &mut Scan) {
    // With its zero bytes removed, UTF-16 has the same ASCII names as UTF-8.
    let xml: Vec<_> = body.iter().copied().filter(|&byte| byte != 0).collect();
    let ends_the_name = |rest: &[u8]| rest.first().is_some_and(|byte| b">/ \t\r\n".contains(byte));
    if text::after_each(&xml, "<_method").any(ends_the_name) {
        scan.refuse(ContentError::MethodOverride);
    }

    let declaration = text::after_each(&xml, "<?xml").next().unwrap_or_default();
    let (declaration, _) = text::split_while(declaration, |&byte| byte != b'>');
    let mut encodings = text::after_each(declaration, "encoding").filter_map(text::parameter_value);
    let is_ebcdic = xml.starts_with(b"\x4c\x6f\xa7\x94");
    if is_ebcdic || !encodings.all(|name| text::is_readable_charset(name, true)) {
        scan.refuse(ContentError::Unreadable("send it in UTF-8"));
    }
    // An entity could hide an element's name in character references.
    if text::contains(&xml, "<!entity") {
        scan.refuse(ContentError::Unreadable("send XML that declares no entities"));
    }
}
