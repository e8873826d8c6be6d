//! Each field and helper call in a parsed template is unchanged after it is printed and parsed again.
#![no_main]

use legate_policy::{Operand, Part, Template};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(template) = text.parse::<Template>() else { return };
    for part in template.parts() {
        let written = match part {
            Part::Plain(Operand::Literal(literal)) => {
                assert!(text.contains(literal));
                continue;
            }
            Part::Plain(operand) => operand.to_string(),
            Part::Call(helper, arguments) => {
                format!("{helper}({})", Vec::from_iter(arguments.iter().map(Operand::to_string)).join(","))
            }
            Part::BasicCredentials => panic!("no text means this"),
        };
        let again: Template = format!("{{{{{written}}}}}").parse().unwrap();
        assert_eq!(again.parts(), std::slice::from_ref(part));
    }
});
