//! Finds the chart's values in a YAML file, and takes the policy from them (LEGATE-SEC-029).

use std::path::Path;

use legate_policy::Problem;
use legate_policy::parse::Source;
use serde_json::{Map, Value};
use serde_saphyr::{MergeKeyPolicy, Options};

use super::{Settings, Sources, problem, read_text};

/// Where the chart's values are in a values file, an umbrella chart's values, a Flux release and an Argo CD application.
const POINTERS: [&str; 4] = ["", "/legate", "/spec/values", "/spec/source/helm/valuesObject"];
const KEYS: [&str; 5] =
    ["allowlist", "connections", "allowlistConfigMap", "connectionConfigMaps", "controlPlane"];
/// With these keys, Flux and Argo CD add to the values or patch what the chart renders.
const OVERRIDING_KEYS: [&str; 8] = [
    "valuesFrom",
    "valuesFiles",
    "postRenderers",
    "parameters",
    "fileParameters",
    "valueFiles",
    "values",
    "valuesObject",
];

impl Sources {
    pub(super) fn add_values(&mut self, file: &Path) -> Result<(), Problem> {
        let mut documents = parse(file)?;
        let keys = take_values(&mut documents).map_err(|why| problem(file, why))?;
        let mut overrides = Vec::new();
        for document in &documents {
            add_overrides(document, &mut overrides);
            overrides
                .extend((document["kind"] == "ConfigMap").then(|| ("ConfigMap".into(), document.clone())));
        }

        // As in the chart, a value that is empty or null stands for no file.
        let source = |key: String, value: &Value| match value {
            Value::Null => Ok(None),
            Value::String(text) if text.is_empty() => Ok(None),
            Value::String(text) => {
                Ok(Some(Source::for_review(Path::new(&format!("{}[{key}]", file.display())), text.clone())))
            }
            _ => Err(problem(
                file,
                format!("`{key}` must be the text of a TOML file; write `|` after its colon"),
            )),
        };
        self.allowlist = source("allowlist".into(), keys.get("allowlist").unwrap_or_default())?;
        for (key, files) in [("connections", &mut self.connections), ("hooks", &mut self.hooks)] {
            let texts = match keys.get(key).unwrap_or_default() {
                Value::Object(texts) => Some(texts),
                Value::Null => None,
                _ => {
                    return Err(problem(file, format!("`{key}` must map each name to the text of its file")));
                }
            };
            for (name, text) in texts.into_iter().flatten() {
                files.extend(source(format!("{key}.{name}"), text)?.map(|source| (name.clone(), source)));
            }
        }
        self.settings = Some(Settings { file: file.into(), is_helm: true, keys, overrides });
        Ok(())
    }
}

fn parse(file: &Path) -> Result<Vec<Value>, Problem> {
    // Helm lets a merge key override the keys before it, against the YAML specification.
    let mut options = Options::default();
    options.merge_keys = MergeKeyPolicy::Error;
    serde_saphyr::from_multiple_with_options(&read_text(file)?, options).map_err(|error| Problem {
        line: error.location().map(|at| at.line() as usize),
        // The parser's own message quotes the file, which may hold a password by mistake.
        ..problem(file, "not valid YAML, or not read alike by all tools; check the indentation, that no key is repeated, and that there is no merge key (`<<`) or flood of aliases")
    })
}

/// Takes the values out of their document. With two candidates, one could be a decoy.
fn take_values(documents: &mut [Value]) -> Result<Map<String, Value>, &'static str> {
    let mut places = Vec::new();
    for (index, document) in documents.iter().enumerate() {
        let sources = 0..document["spec"]["sources"].as_array().map_or(0, Vec::len);
        let in_sources = sources.map(|source| format!("/spec/sources/{source}/helm/valuesObject"));
        let has_values = |pointer: &String| {
            document.pointer(pointer).is_some_and(|values| KEYS.iter().any(|key| values.get(key).is_some()))
        };
        let pointers = POINTERS.map(str::to_owned).into_iter().chain(in_sources);
        places.extend(pointers.filter(has_values).map(|pointer| (index, pointer)));
    }
    match &places[..] {
        [(index, pointer)] => {
            let values = documents[*index].pointer_mut(pointer).and_then(Value::as_object_mut);
            Ok(values.map(std::mem::take).unwrap_or_default())
        }
        [] => Err("it has neither `allowlist` nor `connections`; give the values of the chart `legate`"),
        _ => Err(
            "several places in it look like the values of the chart `legate`; put the real values in a file of their own",
        ),
    }
}

fn add_overrides(node: &Value, overrides: &mut Vec<(String, Value)>) {
    node.as_array().into_iter().flatten().for_each(|item| add_overrides(item, overrides));
    for (key, value) in node.as_object().into_iter().flatten() {
        if !OVERRIDING_KEYS.contains(&key.as_str()) {
            add_overrides(value, overrides);
        } else if !value.as_object().is_some_and(Map::is_empty) {
            overrides.push((key.clone(), value.clone()));
        }
    }
}

impl Settings {
    /// Says which parts of the policy the values leave to something else.
    pub(super) fn left_out(&self) -> Vec<String> {
        let allowlist = self.keys.get("allowlistConfigMap").and_then(|map| map["name"].as_str());
        let connections =
            self.keys.get("connectionConfigMaps").and_then(Value::as_array).into_iter().flatten();
        let names = allowlist
            .into_iter()
            .chain(connections.filter_map(Value::as_str))
            .filter(|name| !name.is_empty());
        let maps = names.map(|name| {
            format!("The policy in the ConfigMap {name} is not in these values, so it was not read.")
        });
        let overrides = self
            .overrides
            .iter()
            .map(|(key, _)| format!("The file's `{key}` may change the policy, and was not read."));
        maps.chain(overrides).collect()
    }

    /// The chart's default is two replicas with persistent state.
    pub(super) fn lacks_label_key(&self) -> bool {
        let values = Value::from(self.keys.clone());
        let keeps_one_key = values["replicas"] == 1 && values["persistence"]["enabled"] != false;
        self.is_helm && !keeps_one_key && values["labelKeySecret"]["name"].as_str().is_none_or(str::is_empty)
    }
}
