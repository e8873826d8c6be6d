//! Any text is either refused or converted, and a conversion ends quickly.
#![no_main]

use legate_authoring::openapi::leave_out_unloadable;
use legate_openapi::{Document, Options};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A whole document is hard to guess, so the text is also tried as the inner parts of one.
    let operation = |version| format!("{version}\npaths:\n  /a/{{id}}:\n    post: {{{text}}}\n");
    let schema = format!(
        "openapi: 3.1.0\npaths: {{/a: {{post: {{requestBody: {{content: {{application/json: {{schema: {{$ref: '#/s'}}}}}}}}}}}}}}\ns: {{{text}}}"
    );
    for text in [text, &operation("openapi: 3.0.3"), &operation("swagger: '2.0'"), &schema] {
        let converted = Document::decode(text.as_bytes())
            .and_then(|document| document.convert(&Options { connection: "api", ..Options::default() }));
        converted.into_iter().for_each(|mut converted| leave_out_unloadable(&mut converted));
    }
});
