//! The agent's image, built by the real script and unpacked.

use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use super::{in_repository, tool};
use crate::{Output, binary};

pub struct Image {
    /// Its files.
    pub root: PathBuf,
    /// Its OCI configuration: `User`, `Entrypoint`, `Env` and `Labels`.
    pub config: Value,
    _storage: TempDir,
}

impl Image {
    pub async fn build() -> Self {
        const TAG: &str = "registry.example.com/legate:lab";
        let storage = TempDir::new().unwrap();
        let (folder, settings) = (storage.path().display(), storage.path().join("storage.conf"));
        let text = format!(
            "[storage]\ndriver = \"vfs\"\ngraphroot = \"{folder}/graph\"\nrunroot = \"{folder}/run\"\n"
        );
        std::fs::write(&settings, text).unwrap();
        let run = async |program: &str, arguments: &[&str]| {
            let mut command = tool(program);
            command.env("CONTAINERS_STORAGE_CONF", &settings).env("BUILDER", "buildah").args(arguments);
            Output::of(&mut command).await.ok().trim().to_owned()
        };
        let (script, agent) = (in_repository("packaging/image/build"), binary("legate"));
        run(script.to_str().unwrap(), &[agent.to_str().unwrap(), TAG]).await;
        let container = run("buildah", &["from", "--pull-never", TAG]).await;
        let facts: Value = serde_json::from_str(&run("buildah", &["inspect", &container]).await).unwrap();
        let root = run("buildah", &["mount", &container]).await.into();
        Self { root, config: facts["OCIv1"]["config"].clone(), _storage: storage }
    }
}
