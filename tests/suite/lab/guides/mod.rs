//! The commands of each guide, run from the page itself. `page.rs` explains how a page is read.
//!
//! To see every command's real output, run `tests/lab/run guides --nocapture`.

mod network;
mod page;
mod reader;

use std::fs;

use legate_tests::*;

use network::{GRAFANA_TOKEN, Network, in_own_network};
use reader::Reader;

const GETTING_STARTED: &str = "docs/guides/getting-started.md";
const RUN_A_CONTROL_PLANE: &str = "docs/guides/run-a-control-plane.md";

/// An operator who has a Grafana server, its token, and an enrolment token from a running control plane.
struct Operator {
    reader: Reader,
    grafana: Origin,
    _control_plane: Process,
}

impl Operator {
    async fn new(network: &Network) -> Self {
        let reader = Reader::start(network).await;
        fs::write(reader.path("grafana-token.txt"), format!("{GRAFANA_TOKEN}\n")).unwrap();
        let control_plane = network.start_control_plane(&reader.path("")).await;
        Self { reader, grafana: network.start_grafana().await, _control_plane: control_plane }
    }

    async fn after_getting_started(network: &Network) -> Self {
        let mut operator = Self::new(network).await;
        operator.reader.follow(GETTING_STARTED).await;
        operator
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn the_readmes_files_and_first_commands_work() {
    in_own_network(async |network| {
        let mut operator = Operator::new(&network).await;
        operator.reader.follow("README.md").await;
        let checked = operator.reader.run("legate check").await;
        assert_contains(&checked, "allow rules: 1, deny rules: 0, connections: 1");
        assert_eq!(operator.grafana.count("/api/org"), 1);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn getting_started() {
    in_own_network(async |network| {
        let operator = Operator::after_getting_started(&network).await;
        assert_eq!(operator.grafana.requests().len(), 1, "the refused call must not arrive");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn use_vault() {
    in_own_network(async |network| {
        let _vault = network.start_vault().await;
        let mut operator = Operator::after_getting_started(&network).await;
        let log_in = "export VAULT_ADDR=https://vault.corp.example:8200 VAULT_TOKEN=root";
        operator.reader.run(log_in).await;
        operator.reader.follow("docs/guides/use-vault.md").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn approve_writes() {
    in_own_network(async |network| {
        let mut operator = Operator::after_getting_started(&network).await;
        operator.reader.follow("docs/guides/approve-writes.md").await;
        let arrived = ["/api/annotations", "/api/dashboards"].map(|path| operator.grafana.count(path));
        assert_eq!(arrived, [1, 1], "only the approved writes may arrive");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn operate() {
    in_own_network(async |network| {
        let mut operator = Operator::after_getting_started(&network).await;
        operator.reader.follow("docs/guides/operate.md").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn security_review() {
    in_own_network(async |network| {
        let mut operator = Operator::after_getting_started(&network).await;
        operator.reader.follow("docs/guides/security-review.md").await;
        assert_eq!(operator.grafana.count("/api/org/users"), 2, "the search must not arrive");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn edit_the_allowlist() {
    in_own_network(async |network| {
        let mut operator = Operator::after_getting_started(&network).await;
        operator.reader.follow("docs/guides/edit-the-allowlist.md").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn add_a_device() {
    in_own_network(async |network| {
        let mut operator = Operator::after_getting_started(&network).await;
        let (first, second) = (device_certificate(), device_certificate());
        let device = Origin::start_at("192.168.50.2:443", Some(first.server())).await;
        device.on("/redfish/v1/Systems", |_| Reply::ok("{\"Members@odata.count\":1}\n"));
        let fingerprint = operator.reader.path("idrac-01.fingerprint");
        fs::write(&fingerprint, first.pin()).unwrap();
        fs::write(operator.reader.path("bmc-password.txt"), "example-bmc-password\n").unwrap();

        let (page, heading) = ("docs/guides/add-a-device.md", "## When the certificate changes");
        operator.reader.follow_until(page, heading).await;
        device.set_tls(second.server());
        fs::write(&fingerprint, second.pin()).unwrap();
        operator.reader.follow_from(page, heading).await;
        assert_eq!(device.requests().len(), 2, "the call that met the wrong certificate must not arrive");
    })
    .await;
}

fn device_certificate() -> Identity {
    let (mut params, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    params.distinguished_name.push(rcgen::DnType::CommonName, "idrac-01");
    Identity { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn run_a_control_plane() {
    in_own_network(async |network| {
        let mut reader = Reader::start(&network).await;
        network.write_certificate("control.example.com", &reader.path(""));
        reader.follow(RUN_A_CONTROL_PLANE).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn use_the_gateway() {
    in_own_network(async |network| {
        let mut reader = Reader::start(&network).await;
        reader.follow_until(RUN_A_CONTROL_PLANE, "## Accept agents from other machines").await;
        reader.follow("docs/guides/use-the-gateway.md").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn give_tools_to_a_consumer() {
    in_own_network(async |network| {
        let mut reader = Reader::start(&network).await;
        reader.follow_until(RUN_A_CONTROL_PLANE, "## Accept agents from other machines").await;
        reader.follow("docs/guides/give-tools-to-a-consumer.md").await;
    })
    .await;
}
