//! A template loses nothing but the spaces inside its braces, and no field hides in its literal text.
#![no_main]

use legate_policy::{Part, Template};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(template) = text.parse::<Template>() else { return };
    let write = |part: &Part| match part {
        Part::Literal(literal) if !literal.contains("{{") => literal.clone(),
        Part::Field(name) => format!("{{{{{name}}}}}"),
        other => panic!("{other:?}"),
    };
    let unspaced = |text: &str| text.replace(char::is_whitespace, "");
    assert_eq!(unspaced(&template.parts().iter().map(write).collect::<String>()), unspaced(text));
});
