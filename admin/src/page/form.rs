//! The fields and the uploaded files of a form or a query string.

use std::collections::HashSet;
use std::fmt::Display;
use std::str::FromStr;

use anyhow::anyhow;
use bytes::Bytes;
use serde_json::Value;
use url::form_urlencoded;

use crate::rule_parts::split_paths;

#[derive(Default)]
pub(super) struct Fields {
    texts: Vec<(String, String)>,
    /// No form has more than one file.
    pub(super) file: Option<Upload>,
}

#[derive(Clone)]
pub(super) struct Upload {
    pub(super) name: String,
    pub(super) bytes: Bytes,
}

impl Fields {
    pub(super) fn parse(encoded: &[u8]) -> Self {
        Self { texts: form_urlencoded::parse(encoded).into_owned().collect(), file: None }
    }

    pub(super) async fn parse_multipart(body: Bytes, boundary: String) -> multer::Result<Self> {
        let body = futures_util::stream::iter([Ok::<_, std::convert::Infallible>(body)]);
        let (mut parts, mut fields) = (multer::Multipart::new(body, boundary), Self::default());
        while let Some(part) = parts.next_field().await? {
            match (part.name().unwrap_or_default().to_owned(), part.file_name().map(str::to_owned)) {
                (key, None) => fields.texts.push((key, part.text().await?)),
                // A browser sends an empty name if no file was chosen.
                (_, Some(name)) if name.is_empty() => {}
                (_, Some(name)) => fields.file = Some(Upload { name, bytes: part.bytes().await? }),
            }
        }
        Ok(fields)
    }

    /// Returns the trimmed value of a field, or an empty string if the field is missing.
    pub(super) fn get(&self, name: &str) -> &str {
        self.sent(name).unwrap_or_default()
    }

    /// Returns the value of a field, even if it is blank.
    pub(super) fn sent(&self, name: &str) -> Option<&str> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// Returns the value of a field with its spaces, or an empty string if the field is missing.
    pub(super) fn untrimmed(&self, name: &str) -> &str {
        self.texts.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(super) fn given(&self, name: &str) -> Option<&str> {
        self.sent(name).filter(|value| !value.is_empty())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.texts.iter().map(|(key, value)| (key.as_str(), value.trim()))
    }

    /// Returns the named fields as JSON, to fill a form in again.
    pub(super) fn echo(&self, names: &[&str]) -> Value {
        names.iter().map(|name| (*name, self.get(name))).collect()
    }

    /// Returns the lines of a field that are not blank.
    pub(super) fn lines(&self, name: &str) -> Vec<String> {
        self.get(name).lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }

    /// Parses a list. Only a blank field is `None`, which often means "all". A field with nothing but commas is an error.
    pub(super) fn list<T: FromStr<Err: Display>>(&self, name: &str) -> anyhow::Result<Option<Vec<T>>> {
        self.list_with(name, &HashSet::new())
    }

    /// Like [`Self::list`], but a line that is in `whole` is one entry. The platform can choose a path such as
    /// `/a,/**`, and an edit of another line must not turn that path into two.
    pub(super) fn list_with<T: FromStr<Err: Display>>(
        &self,
        name: &str,
        whole: &HashSet<&str>,
    ) -> anyhow::Result<Option<Vec<T>>> {
        let Some(text) = self.given(name) else { return Ok(None) };
        let mut entries = Vec::new();
        for line in text.lines().map(str::trim) {
            match whole.contains(line) {
                true => entries.push(line),
                false if name.ends_with("paths") => entries.extend(split_paths(line)),
                false => entries.extend(split_words(line)),
            }
        }
        anyhow::ensure!(
            !entries.is_empty(),
            "`{name}` is an empty list; give it an entry, or leave it blank"
        );
        let parse = |entry: &&str| entry.parse().map_err(|error| anyhow!("{name}: `{entry:.80}`: {error}"));
        entries.iter().map(parse).collect::<anyhow::Result<_>>().map(Some)
    }

    /// Returns a digest of everything that was sent.
    pub(super) fn digest(&self) -> [u8; 32] {
        let file = self.file.as_ref().map(|file| legate_protocol::sha256(&file.bytes));
        legate_protocol::sha256(serde_json::json!([self.texts, file]).to_string().as_bytes())
    }
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty())
}
