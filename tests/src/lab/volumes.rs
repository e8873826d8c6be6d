//! A pod's volumes, written as the kubelet writes them.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::Objects;

pub struct Volumes {
    root: TempDir,
    /// The pod's `fsGroup`. Setting it requires root, because the files are given to that group.
    pub group: Option<u32>,
    /// The service account's tokens, by audience. The token for the API server has the audience "".
    pub tokens: HashMap<String, String>,
    generation: u32,
}

impl Default for Volumes {
    fn default() -> Self {
        Self { root: TempDir::new().unwrap(), group: None, tokens: HashMap::new(), generation: 0 }
    }
}

impl Volumes {
    /// Returns the path on the host of a path in the container.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    /// Creates or updates each volume of the pod in `objects`.
    pub fn sync(&mut self, objects: &Objects) {
        self.generation += 1;
        let volumes = objects.pod()["spec"]["volumes"].as_array().unwrap();
        for mount in objects.container()["volumeMounts"].as_array().unwrap() {
            assert!(mount["subPath"].is_null(), "the kubelet never updates a subPath");
            let folder = self.path(mount["mountPath"].as_str().unwrap());
            fs::create_dir_all(&folder).unwrap();
            let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]);
            match volume.and_then(|volume| volume.get("projected")) {
                Some(projected) => self.project(&folder, projected, objects),
                None => self.give_to_group(&folder, 0o2775),
            }
        }
    }

    fn project(&self, folder: &Path, projected: &Value, objects: &Objects) {
        let sources = projected["sources"].as_array().unwrap();
        let files: BTreeMap<_, _> = sources.iter().flat_map(|source| self.files(source, objects)).collect();
        let generation = format!("..{}", self.generation);
        fs::create_dir(folder.join(&generation)).unwrap();
        for (name, text) in &files {
            let file = folder.join(&generation).join(name);
            fs::write(&file, text).unwrap();
            self.give_to_group(&file, projected["defaultMode"].as_u64().unwrap() as u32);
        }
        let old = fs::read_link(folder.join("..data"));
        symlink(&generation, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
        for name in files.keys().filter(|name| !folder.join(name).is_symlink()) {
            symlink(format!("..data/{name}"), folder.join(name)).unwrap();
        }
        let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| !path.exists()).for_each(|dangling| fs::remove_file(dangling).unwrap());
        old.iter().for_each(|old| fs::remove_dir_all(folder.join(old)).unwrap());
    }

    fn files(&self, source: &Value, objects: &Objects) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let (kind, source) = source.as_object().unwrap().iter().next().unwrap();
        let kind = match kind.as_str() {
            "configMap" => "ConfigMap",
            "secret" => "Secret",
            _ => {
                let token = &self.tokens[source["audience"].as_str().unwrap_or_default()];
                return vec![(text(&source["path"]), token.clone())];
            }
        };
        let Some(object) = objects.find(kind, &text(&source["name"])) else {
            assert_eq!(source["optional"], true, "the kubelet would wait for {source}");
            return Vec::new();
        };
        let data = object["data"].as_object().cloned().unwrap_or_default();
        match source["items"].as_array() {
            Some(items) => {
                items.iter().map(|item| (text(&item["path"]), text(&data[&text(&item["key"])]))).collect()
            }
            None => data.iter().map(|(key, value)| (key.clone(), text(value))).collect(),
        }
    }

    fn give_to_group(&self, path: &Path, mode: u32) {
        chown(path, None, self.group).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }
}
