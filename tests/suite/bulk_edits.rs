//! Refreshing a rule from its spreadsheet, extending a rule, and repinning a fleet (LEGATE-SEC-003, LEGATE-SEC-014).

use legate_tests::*;

use crate::devices::{device, entry, replace_certificate, rig_for_devices, wait_for_pin};

const FILE: &str = "allowlist.toml";

async fn with_file(site: &Site, command: &[&str], text: &str, flags: &[&str]) -> Output {
    site.write("subnets.csv", text);
    site.legate(&[command, &[site.path("subnets.csv").to_str().unwrap()], flags].concat()).await
}

async fn import(site: &Site, text: &str, flags: &[&str]) -> Output {
    with_file(site, &["allowlist", "import", "--yes"], text, flags).await
}

#[tokio::test]
async fn a_second_import_replaces_the_networks_and_keeps_the_rest() {
    let site = Site::default();
    let rule = |networks| {
        format!(
            "# Branches.\n[[allow]]\nname = \"subnets\"\nnetworks = [\n  \"10.1.0.0/24\",  # Leeds.\n{networks}]\nports = [8443]\n"
        )
    };
    site.write(FILE, rule("  \"10.2.0.0/24\",  # York.\n"));
    let sheet = "Subnet\n10.3.0.0/24\n10.1.0.0/24\n";
    for (flags, cause) in [
        (&[][..], "give --replace"),
        (&["--replace", "--name", "subnet"], "there is no rule `subnet`"),
        (&["--replace", "--deny"], "leave out --deny"),
    ] {
        assert_contains(&import(&site, sheet, flags).await.stderr, cause);
    }
    let replaced = import(&site, sheet, &["--name", "subnets", "--replace"]).await;
    assert_contains(&replaced.stderr, "added: 10.3.0.0/24\nremoved: 10.2.0.0/24\n");
    assert_eq!(site.read(FILE), rule("  \"10.3.0.0/24\",\n"));
    assert_contains(&import(&site, sheet, &["--replace"]).await.ok(), "is up to date");
    assert_eq!(import(&site, "Subnet\n", &["--replace"]).await.status, 2);
}

#[tokio::test]
async fn every_bad_row_is_reported_at_once() {
    let site = Site::default();
    site.write(FILE, "");
    let lines = |output: Output| {
        Vec::from_iter((1..=6).filter(|line| {
            [format!("line {line}:"), format!(".csv:{line}:")]
                .iter()
                .any(|place| output.stderr.contains(place))
        }))
    };
    assert_eq!(
        lines(import(&site, "10.0.0.1\n10.0.0.300\n10.0.0.2 # expired\n10.0.0.3\n10.0.1.1/24\n", &[]).await),
        [2, 3, 5]
    );
    assert_eq!(
        lines(import(&site, "Site,Subnet\na,10.0.0.1\nb,\nc,10.0.0.300\nd,10.0.0.2\n", &[]).await),
        [3, 4]
    );
    let devices = "name,address,port\na,10.0.0.1,443\nb,10.0.0.300,\nc,10.0.0.2,x\na,10.0.0.3,\n";
    assert_eq!(lines(with_file(&site, &["devices", "pair", "--from"], devices, &[]).await), [3, 4, 5]);
    assert_eq!(site.read(FILE), "");
}

#[tokio::test]
async fn paths_with_a_comma_are_two_paths_on_a_command_line_and_a_warning_in_a_file() {
    let site = Site::default();
    site.write(FILE, "");
    import(&site, "10.0.0.0/8", &["--deny", "--path", "/a,/b"]).await.ok();
    site.replace(FILE, "[\"/a\", \"/b\"]", "[\"/a,/b\"]");
    assert_contains(&site.legate(&["check"]).await.stderr, "has the single path /a,/b");
}

#[tokio::test]
async fn an_expiry_only_moves_later() {
    let site = Site::default();
    let rules = "[[allow]]\nname = \"audit\"\nnetworks = [\"10.0.0.1\"]\nexpires = 2020-01-01  # Ticket 7.\n[[allow]]\nname = \"lan\"\nnetworks = [\"10.1.0.1\"]\n";
    site.write(FILE, rules);
    let extend =
        async |name, when| site.legate(&["allowlist", "extend", name, "--expires", when, "--yes"]).await;
    extend("audit", "2099-01-01").await.ok();
    assert_contains(&extend("audit", "30d").await.stderr, "already lasts until 2099");
    assert_contains(&extend("lan", "30d").await.stderr, "never expires");
    assert_eq!(site.read(FILE), rules.replace("2020-01-01", "2099-01-01T00:00:00Z"));
}

#[tokio::test]
async fn a_fleet_is_repinned_only_where_each_row_holds() {
    let (rig, fleet) = (rig_for_devices().await, [device().await, device().await, device().await]);
    let pins = ["first-use".into(), fleet[1].1.pin(), fleet[2].1.pin()];
    rig.site.write(
        FILE,
        String::from_iter((0..3).map(|at| entry(&format!("bmc-{at}"), &fleet[at].0, &pins[at]))),
    );
    let (_agent, mut link) = rig.start().await;
    wait_for_pin(&rig, &fleet[0].1.pin()).await;
    let renewed = Identity::of_device();
    fleet.iter().for_each(|(bmc, _)| replace_certificate(bmc, &renewed));
    let repin = async |text: &str| with_file(&rig.site, &["devices", "repin", "--from"], text, &[]).await;
    assert_contains(
        &repin("name\nbmc-0\nbmc-9\n").await.stderr,
        "subnets.csv:3: the allowlist has no such device",
    );
    assert_contains(&repin("name\nbmc-0\nbmc-1\n").await.stderr, "run this again with --yes");

    let (new, other) = (renewed.pin(), Identity::of_device().pin());
    let done = repin(&format!(
        "name,address,fingerprint\nbmc-0,,{new}\n,{},{new}\nbmc-2,,{other}\n",
        fleet[1].0.address
    ))
    .await;
    assert!(done.status == 1 && done.stderr.contains("bmc-2 at"), "{done:?}");
    for (name, outcome) in [("bmc-0", "200"), ("bmc-1", "200"), ("bmc-2", "pin_mismatch no")] {
        assert_eq!(link.call(get("/a").with("device", name)).await.outcome(), outcome);
    }
}
