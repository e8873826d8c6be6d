//! The running agent never writes inside the config directory (LEGATE-SEC-006).

use std::fs;

use legate_dial::{Dialer, Trust};
use legate_policy::ConfigDir;
use legate_resolvers::{Cause, Secret, StoreRestrictions, Stores};

const AGENT_TOML: &str = r#"
id = "acme"
control_plane = { url = "ws://127.0.0.1:9", keys = "ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=", token_file = "token" }
stores.all = { type = "file", directory = "..", writable = "**" }
"#;

#[tokio::test]
async fn only_an_admins_command_may_write_there() {
    let root = tempfile::tempdir().unwrap();
    let config_dir = root.path().join("config");
    fs::create_dir(&config_dir).unwrap();
    fs::write(config_dir.join("agent.toml"), AGENT_TOML).unwrap();
    std::os::unix::fs::symlink("config", root.path().join("link")).unwrap();
    let (config, dialer) =
        (ConfigDir::new(&config_dir).agent().unwrap(), Dialer::new(Trust::system(), None).unwrap());
    let write = async |read_only, reference: &str| {
        let stores =
            Stores::new(&config, &dialer, &StoreRestrictions { read_only, identity_files: Vec::new() })
                .unwrap();
        stores.write(&reference.parse().unwrap(), &Secret::new("value")).await.map_err(|error| error.cause())
    };

    for reference in ["all:config/agent.toml", "all:config/connections/new.toml", "all:link/new"] {
        assert_eq!(write(Some(config_dir.clone()), reference).await, Err(Cause::Denied), "{reference}");
    }
    assert_eq!(fs::read_dir(&config_dir).unwrap().count(), 1);
    assert_eq!(write(Some(config_dir.clone()), "all:beside").await, Ok(()));
    assert_eq!(write(None, "all:config/secret").await, Ok(()));
    assert_eq!(fs::read_to_string(config_dir.join("secret")).unwrap(), "value");
}
