//! Looks for a `_METHOD` element in an XML body, from which Slim 3 takes the method.

use super::scan::{Fault, Scan};
use super::text;

pub(super) fn read(body: &[u8], scan: &mut Scan) {
    // Without its zeros, UTF-16 shows its ASCII names as UTF-8 does.
    let xml: Vec<_> = body.iter().copied().filter(|&byte| byte != 0).collect();
    let ends_the_name = |rest: &[u8]| rest.first().is_some_and(|byte| b">/ \t\r\n".contains(byte));
    if text::after_each(&xml, "<_method").any(ends_the_name) {
        scan.refuse(Fault::MethodOverride);
    }

    let declaration = text::after_each(&xml, "<?xml").next().unwrap_or_default();
    let (declaration, _) = text::split_while(declaration, |&byte| byte != b'>');
    let mut encodings = text::after_each(declaration, "encoding").filter_map(text::parameter_value);
    let is_ebcdic = xml.starts_with(b"\x4c\x6f\xa7\x94");
    if is_ebcdic || !encodings.all(|name| text::is_readable_charset(name, true)) {
        scan.refuse(Fault::Unreadable("send it in UTF-8"));
    }
    // An entity can spell an element with character references.
    if text::contains(&xml, "<!entity") {
        scan.refuse(Fault::Unreadable("send XML that declares no entities"));
    }
}
