//! Finds one field of a target's JSON, without parsing the rest into memory (LEGATE-SEC-009).

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Returns the raw value that the JSON Pointer `pointer` names. If a key is repeated, the last one counts.
pub fn json_at<'a>(json: &'a [u8], pointer: &str) -> Option<&'a RawValue> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let found = At(pointer).deserialize(&mut reader).ok()?;
    reader.end().ok().and(found)
}

/// The part of the pointer that is still to be followed.
#[derive(Clone, Copy)]
struct At<'p>(&'p str);

impl At<'_> {
    fn step(self) -> (String, Self) {
        let tokens = self.0.strip_prefix('/').unwrap_or_default();
        let (first, rest) = tokens.split_at(tokens.find('/').unwrap_or(tokens.len()));
        (first.replace("~1", "/").replace("~0", "~"), Self(rest))
    }
}

impl<'de> DeserializeSeed<'de> for At<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        match self.0.chars().next() {
            None => <&RawValue>::deserialize(deserializer).map(Some),
            Some('/') => deserializer.deserialize_any(self),
            Some(_) => Ok(None),
        }
    }
}

impl<'de> Visitor<'de> for At<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let ((wanted, inner), mut found) = (self.step(), None);
        while let Some(key) = members.next_key::<String>()? {
            if key == wanted {
                found = members.next_value_seed(inner)?;
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let ((wanted, inner), mut found) = (self.step(), None);
        if let Some(index) = wanted.parse::<usize>().ok().filter(|index| index.to_string() == wanted) {
            for _ in 0..index {
                if items.next_element::<IgnoredAny>()?.is_none() {
                    return Ok(None);
                }
            }
            found = items.next_element_seed(inner)?.flatten();
        }
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn it_finds_what_a_whole_parse_finds() {
        let texts = [
            r#" {"a": [1, {"a": null, "0": [[]]}], "": {"": 2}, "a/b": "x", "~1": {"\u0061": true}} "#,
            r#"{"a":{"a":1},"a":{"0":2}}"#,
            r#"[[0,1],{"01":3},"a"]"#,
            r#"{"a":1} x"#,
            r#"{"a":1,"b":}"#,
            r#"[1,2"#,
            "7",
            "",
        ];
        let steps = ["", "a", "/", "/a", "/0", "/1", "/2", "/01", "/+1", "/-", "/a~1b", "/~01"];
        let pairs = steps.iter().flat_map(|first| steps.map(|second| format!("{first}{second}")));
        let pointers: Vec<_> = pairs.flat_map(|two| steps.map(|third| format!("{two}{third}"))).collect();
        for text in texts {
            let whole = serde_json::from_str::<Value>(text).ok();
            for pointer in &pointers {
                let found = json_at(text.as_bytes(), pointer)
                    .map(|found| serde_json::from_str::<Value>(found.get()).unwrap());
                let wanted = whole.as_ref().and_then(|whole| whole.pointer(pointer));
                assert_eq!(found.as_ref(), wanted, "{pointer} of {text}");
            }
        }
    }
}
