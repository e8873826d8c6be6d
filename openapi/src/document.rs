//! Reads a document, lists its operations, and follows its references.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::{Error, Remark};

const MAX_BYTES: u64 = 64 << 20;
const MAX_OPERATIONS: usize = 20_000;
const MAX_YAML_NODES: usize = 5_000_000;
const MAX_REFERENCES_IN_A_ROW: usize = 16;
const METHODS: [&str; 8] = ["get", "head", "post", "put", "patch", "delete", "options", "trace"];

/// An OpenAPI or Swagger document.
pub struct Document {
    pub(crate) root: Value,
    paths: BTreeSet<String>,
}

pub(crate) struct Operation<'d> {
    pub(crate) method: String,
    pub(crate) path: &'d str,
    /// What the operations on this path share.
    pub(crate) item: &'d Value,
    pub(crate) own: &'d Value,
}

impl Document {
    /// Reads a file of JSON or YAML.
    pub fn read(file: &Path) -> Result<Self, Error> {
        let about = |why: &dyn fmt::Display| Error(format!("{}: {why}", file.display()));
        let mut bytes = Vec::new();
        let read = File::open(file).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| about(&format_args!("{error}; download the document, and give its file")))?
            as u64
            > MAX_BYTES
        {
            return Err(about(&"it is over 64 MiB; cut it down to the operations that you need"));
        }
        Self::decode(&bytes).map_err(|error| about(&error))
    }

    /// Parses the bytes of a file of JSON or YAML.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        Self::parse(
            &legate_files::decode(bytes).map_err(|_| Error("it is not text; save it as UTF-8".into()))?,
        )
    }

    /// Parses JSON or YAML.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let root: Value = if text.trim_start().starts_with('{') {
            serde_json::from_str(text)
                .map_err(|error| Error(format!("it is not valid JSON: {error}; correct it")))?
        } else {
            let mut options = serde_saphyr::Options::default();
            // The YAML in these documents is version 1.2, in which `no` and `on` are text.
            (options.strict_booleans, options.with_snippet) = (true, false);
            if let Some(budget) = &mut options.budget {
                (budget.max_nodes, budget.max_events) = (MAX_YAML_NODES, 2 * MAX_YAML_NODES);
            }
            serde_saphyr::from_str_with_options(text, options).map_err(|error| {
                Error(format!("it is neither JSON nor valid YAML: {:.200}; correct it", error.to_string()))
            })?
        };
        let version = |key| root.get(key).map(|version| version.to_string().trim_matches('"').to_owned());
        if !version("openapi").is_some_and(|version| version.starts_with('3'))
            && !version("swagger").is_some_and(|version| version.starts_with('2'))
        {
            return Err(Error("it has neither `openapi: 3.x` nor `swagger: \"2.0\"`; give the API's document in one of these versions, and not a page that shows it".into()));
        }
        let paths = BTreeSet::from_iter(
            root["paths"].as_object().into_iter().flatten().map(|(path, _)| path.clone()),
        );
        let document = Self { root, paths };
        match document.operations().0.len() {
            0..=MAX_OPERATIONS => Ok(document),
            _ => Err(Error(format!(
                "it has over {MAX_OPERATIONS} operations; cut it down to those that you need"
            ))),
        }
    }

    /// The header in which the API takes its key, if it takes one and has no other way to log in.
    pub fn api_key_header(&self) -> Option<&str> {
        let schemes =
            self.root.get("securityDefinitions").unwrap_or(&self.root["components"]["securitySchemes"]);
        match Vec::from_iter(schemes.as_object()?.values())[..] {
            [only] if only["type"] == "apiKey" && only["in"] == "header" => only["name"].as_str(),
            _ => None,
        }
    }

    /// Returns the operations under `paths`, and the paths that cannot be read. Callbacks and webhooks are requests that
    /// the API makes, so they are not among them.
    pub(crate) fn operations(&self) -> (Vec<Operation<'_>>, Vec<Remark>) {
        let (mut operations, mut unreadable) = (Vec::new(), Vec::new());
        for (path, item) in
            self.root["paths"].as_object().into_iter().flatten().filter(|(path, _)| !path.starts_with("x-"))
        {
            match self.resolve(item) {
                Ok(item) => operations.extend(METHODS.iter().filter_map(|method| {
                    Some(Operation {
                        method: method.to_ascii_uppercase(),
                        path,
                        item,
                        own: item.get(method)?,
                    })
                })),
                Err(reason) => unreadable.push(Remark { operation: path.clone(), reason }),
            }
        }
        (operations, unreadable)
    }

    /// Whether the API has a route below `path`, with some values of the two routes' parameters.
    pub(crate) fn has_routes_below(&self, path: &str) -> bool {
        let may_equal = |own: &str, theirs: &str| own == theirs || own.contains('{') || theirs.contains('{');
        self.paths.iter().any(|other| {
            let mut theirs = other.split('/');
            path.split('/').all(|own| theirs.next().is_some_and(|theirs| may_equal(own, theirs)))
                && theirs.any(|segment| !segment.is_empty())
        })
    }

    /// The part of the server's URL that comes before the operation's path.
    pub(crate) fn base_path(&self, operation: &Operation<'_>) -> String {
        let server =
            [operation.own, operation.item, &self.root].into_iter().find_map(|place| place["servers"].get(0));
        let server = server.unwrap_or_default();
        let written = server["url"].as_str().or(self.root["basePath"].as_str()).unwrap_or_default();
        let variables = server["variables"].as_object().into_iter().flatten().take(16);
        let url = variables.fold(format!("{written:.1000}"), |url, (name, variable)| {
            url.replacen(
                &format!("{{{name}}}"),
                &format!("{:.200}", variable["default"].as_str().unwrap_or_default()),
                4,
            )
        });
        url.split_once("//")
            .map_or(&*url, |(_, rest)| rest.find('/').map_or("", |slash| &rest[slash..]))
            .into()
    }

    /// Follows `$ref`, as long as it points into this document.
    pub(crate) fn resolve<'d>(&'d self, mut value: &'d Value) -> Result<&'d Value, String> {
        for _ in 0..MAX_REFERENCES_IN_A_ROW {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            let pointer = reference.strip_prefix('#').ok_or_else(|| {
                format!("it refers to `{reference:.100}`, which is outside the document; bundle the document into one file")
            })?;
            let target = self.root.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
            value = target.ok_or_else(|| {
                format!("it refers to `{reference:.100}`, which the document does not have")
            })?;
        }
        Err("its references form a loop".into())
    }
}

impl<'d> Operation<'d> {
    pub(crate) fn id(&self) -> Option<&'d str> {
        self.own["operationId"].as_str()
    }

    pub(crate) fn tags(&self) -> impl Iterator<Item = &'d str> + use<'d> {
        items(&self.own["tags"]).filter_map(Value::as_str)
    }
}

impl fmt::Display for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)?;
        self.id().iter().try_for_each(|id| write!(f, " ({id})"))
    }
}

/// The items of a list. Any other value has none.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}
