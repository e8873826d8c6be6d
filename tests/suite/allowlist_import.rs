//! `legate allowlist import` (LEGATE-SEC-003).

use legate_tests::*;
use serde_json::json;

use crate::allowlist_edit::allowlist;

async fn import(site: &Site, input: impl AsRef<[u8]>, flags: &str) -> Output {
    let arguments: Vec<_> =
        ["allowlist", "import", "-", "--yes"].into_iter().chain(flags.split_whitespace()).collect();
    site.legate_with_input(&arguments, input).await
}

#[tokio::test]
async fn lists_and_exports_are_read_as_meant() {
    for (input, flags, networks) in [
        (
            "# ours\n10.0.0.1, 10.0.0.2 10.0.0.1\r\n\n10.0.1.5 - 10.0.1.9 # lab\nfd12::/64",
            "",
            "10.0.0.1 10.0.0.2 10.0.1.5-10.0.1.9 fd12::/64",
        ),
        ("```\n- 10.0.0.1\n- \"10.0.1.0/24\",\n```\n", "", "10.0.0.1 10.0.1.0/24"),
        (
            "\u{feff}Hosts, 25.12.2026\n\nName;IP;VLAN\n\"a;b\";10.0.0.1;20\n;;\nc; 10.0.0.2 ;20\n",
            "",
            "10.0.0.1 10.0.0.2",
        ),
        ("sep=|\na|10.0.0.1\r\nb|10.0.0.2", "", "10.0.0.1 10.0.0.2"),
        ("IP\n10.0.0.1\n10.0.0.2\n", "", "10.0.0.1 10.0.0.2"),
        ("Network\tMask\n10.0.0.0\t255.255.255.0\n10.1.0.0\t255.255.0.0\n", "", "10.0.0.0/24 10.1.0.0/16"),
        ("10.0.0.0 255.255.255.0\n", "", "10.0.0.0/24"),
        ("Network,Prefix,Gateway\n10.0.0.0,24,10.0.0.1\n", "--column network", "10.0.0.0/24"),
        ("IP,Mask,Gateway\n10.0.0.5,255.255.255.0,10.0.0.1\n", "--column IP", "10.0.0.5"),
        ("```\nNet,Prefix\n10.0.0.0,24.0\n```\n", "", "10.0.0.0/24"),
        ("Start IP,End IP\n10.0.0.5,10.0.0.9\n", "", "10.0.0.5-10.0.0.9"),
        ("10.0.0.1,10.0.0.2\n10.0.0.3,10.0.0.4\n", "--column all", "10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4"),
    ] {
        let site = Site::default();
        import(&site, input, flags).await.ok();
        let listed = allowlist(&site, "list --json").await.json();
        assert_eq!(listed["allow"][0]["networks"], json!(networks.split(' ').collect::<Vec<_>>()), "{input}");
    }
}

#[tokio::test]
async fn a_utf16_export_becomes_a_deny_rule() {
    let site = Site::default();
    let export = "\u{feff}Büro\tIP\r\na\t10.0.0.0/24\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    import(&site, export.collect::<Vec<_>>(), "--deny --name closed --port 22,8000-8010").await.ok();
    assert_eq!(
        site.read("allowlist.toml"),
        "[[deny]]\nname = \"closed\"\nnetworks = [\"10.0.0.0/24\"]\nports = [22, \"8000-8010\"]\n"
    );
}

#[tokio::test]
async fn a_bad_row_or_a_second_reading_writes_nothing() {
    let site = Site::default();
    for (input, words) in [
        ("ip,port\n10.0.1.1,8443\n", "give them with --port"),
        ("10.0.0.1\n\n192.168.1.10/24\n", "line 3: `192.168.1.10/24` has host bits set"),
        ("10.0.0.0/255.255.0.0\n", "write the prefix length: `10.0.0.0/16`"),
        ("10.0.1\n10.0.0.2\n", "line 1: `10.0.1` is not an IP address"),
        ("db.corp.test\n10.0.0.2\n", "line 1: `networks` takes addresses, not names"),
        ("name,ip\r\n# old\r\n\r\na,10.0.0.1\r\nb,010.0.0.2\r\n", "line 5: `010.0.0.2` has a leading zero"),
        ("name,ip\na,10.0.0.1\nb,\n", "line 3: column 2 `ip` is empty"),
        ("ip,note\n10.0.0.1,\"open\n10.0.0.2,b\n", "line 2: a quote is never closed"),
        ("IP,Gateway\n10.0.0.5,10.0.0.1\n", "(1 `IP`, 2 `Gateway`); choose one with --column"),
        ("IP Gateway\n10.0.0.5 10.0.0.1\n", "--column"),
        ("10.0.0.5,10.0.0.1\n10.0.1.5,10.0.1.1\n", "--column"),
        ("IP,Mask\n10.0.0.5,255.255.255.0\n", "to take each address alone, give --column 1"),
        ("10.0.0.0,24\n10.0.1.0,24\n", "column 2 may hold prefix lengths"),
        ("10.0.0.0 0.0.0.255\n", "line 1: `0.0.0.255` is not a netmask"),
        ("10.0.0.5 0.0.0.0\n", "0.0.0.0"),
        ("ip,action\n10.0.0.1,permit\n10.0.0.2,deny\n", "line 3: this row says `deny`"),
        ("# nothing\n", "no IP address"),
        ("a,10.0.0.1\rb,10.0.0.2", "LF or CRLF"),
    ] {
        let output = import(&site, input, "").await;
        assert_contains(&output.stderr, words);
        assert_eq!((output.status, site.path("allowlist.toml").exists()), (2, false), "{input}");
    }
}

const REQUESTS: &str = "\
Name,Network,Allowed,Expires
web,10.0.1.0/24,Yes,
lab,10.0.2.0/24,No,
vendor,10.0.3.0/24,yes,2020-01-31
audit,10.0.4.0/24,YES,2099-01-31
";

#[tokio::test]
async fn a_column_that_may_rule_rows_out_stops_the_import() {
    let site = Site::default();
    for (input, flags, words) in [
        (REQUESTS, "", "column 3 `Allowed` looks like a verdict or a status (`Yes`, `No`, `yes`, `YES`)"),
        (REQUESTS, "", "--where Allowed=VALUE"),
        (REQUESTS, "--deny", "`Allowed`"),
        (REQUESTS, "--column Network", "`Allowed`"),
        (REQUESTS, "--where Allowed=Yes", "column 4 `Expires` looks like an expiry"),
        (REQUESTS, "--ignore-column Expires", "`Allowed`"),
        (REQUESTS, "--where Allowed=Yes --where Allowed=Ys", "no row has `ys` in column 3 `Allowed`"),
        (REQUESTS, "--where Alowed=Yes", "`Alowed` does not name one column"),
        (REQUESTS, "--where Allowed=No --where Expires=2020-01-31", "no row meets every --where"),
        (REQUESTS, "--where Allowed", "COLUMN=VALUE"),
        ("10.0.0.1\n10.0.0.2\n", "--where Allowed=Yes", "does not name one column"),
        ("10.0.0.1,10.0.0.2\n", "--column all --where 1=10.0.0.1", "plain list"),
        ("IP,Status\n10.0.0.1,Live\n10.0.0.2,Gone\n", "", "`Status`"),
        ("IP,IsActive\n10.0.0.1,1\n10.0.0.2,0\n", "", "`IsActive`"),
        ("IP,Approved by\n10.0.0.1,ops\n10.0.0.2\n", "", "--where 2=VALUE"),
        ("IP;Valid until\n10.0.0.1;31.01.2020\n", "", "an expiry"),
        ("IP,Expiry\n10.0.0.1,43861\n", "", "an expiry"),
        ("IP,Firewall\n10.0.0.1,TRUE\n10.0.0.2,FALSE\n", "", "`Firewall`"),
        ("IP,Notes\n10.0.0.1,\n10.0.0.2,Contract expired in May\n", "", "`Notes`"),
        ("IP,Port status\n10.0.0.1,Up\n10.0.0.2,Down\n", "--port 443", "`Port status`"),
        ("IP,Notes\n10.0.0.1,10.0.0.9 before\n10.0.0.2,revoked\n", "--column IP", "`Notes`"),
        ("IP Allowed\n10.0.0.1 Yes\n10.0.0.2 No\n", "", "`Allowed`"),
        ("10.0.0.1,yes\n10.0.0.2,no\n", "", "column 2 looks like a verdict"),
        ("10.0.0.1,2020-01-31\n", "", "column 2 looks like an expiry"),
        ("ip,action\n10.0.0.1,permit\n10.0.0.2,deny\n", "--where action=deny", "this row says `deny`"),
        ("IP,Block\n10.0.0.1,\n10.0.0.2,Yes\n", "", "`Block` looks like a verdict"),
        ("IP,Block\n10.0.0.1,-\n10.0.0.2,Yes (since May)\n", "", "`Block` looks like a verdict"),
        ("IP,Excluded\n10.0.0.1,\n10.0.0.2,x\n", "", "`Excluded` looks like a verdict"),
        ("IP,In use\n10.0.0.1,1\n10.0.0.2,0\n", "", "`In use` looks like a verdict"),
        ("IP,Legacy\n10.0.0.1,-\n10.0.0.2,X\n", "", "`Legacy` looks like a verdict"),
        ("IP,Live\n10.0.0.1,1\n10.0.0.2,0\n", "", "`Live` looks like a verdict"),
        ("IP,Notes\n10.0.0.1,web\n10.0.0.2,Not in use\n", "", "`Notes` looks like a verdict"),
        ("IP,Remove after\n10.0.0.1,2020-01-01\n", "", "`Remove after` looks like an expiry"),
        ("IP,Block from\n10.0.0.1,01.01.2020\n", "", "`Block from` looks like an expiry"),
    ] {
        let output = import(&site, input, flags).await;
        assert_contains(&output.stderr, words);
        assert_eq!((output.status, site.path("allowlist.toml").exists()), (2, false), "{input} {flags}");
    }
}

#[tokio::test]
async fn where_chooses_rows_and_an_ignored_column_has_no_say() {
    for (input, flags, networks) in [
        (REQUESTS, "--where allowed=yes --where Expires=", "10.0.1.0/24"),
        (REQUESTS, "--where 3=Yes --where Expires= --where Expires=2099-01-31", "10.0.1.0/24 10.0.4.0/24"),
        (REQUESTS, "--where Allowed=Yes --ignore-column Expires", "10.0.1.0/24 10.0.3.0/24 10.0.4.0/24"),
        (REQUESTS, "--where Name=web --ignore-column 3", "10.0.1.0/24"),
        ("ip,action\n10.0.0.1,permit\n10.0.0.2,deny\nany,deny\n", "--where action=permit", "10.0.0.1"),
        ("Name,IP,Allowed\nnew,tbd,No\nweb,10.0.0.1,Yes\n", "--where Allowed=Yes", "10.0.0.1"),
        ("IP,Stack\n10.0.0.1,block\n", "--ignore-column Stack", "10.0.0.1"),
        ("Allowed IPs,Created,Owner,Expires\n10.0.0.1,2020-01-31,ops,\n", "", "10.0.0.1"),
        ("IP,VLAN,Rack no,Last used\n10.0.0.1,1,0,2020-01-31\n10.0.0.2,1,1,\n", "", "10.0.0.1 10.0.0.2"),
        ("Block,Description\n10.0.0.0/24,Office block on floor 1\n", "", "10.0.0.0/24"),
        ("CIDR block,Block,Use\n10.0.0.0/24,A,Web servers\n", "", "10.0.0.0/24"),
        ("Denied networks,Owner\n10.0.0.1,ops\n", "--ignore-column 1", "10.0.0.1"),
        ("Allowed and denied\nIP,OK\n10.0.0.1,Yes\n10.0.0.2 # expired,No\n", "--where OK=Yes", "10.0.0.1"),
        (
            "# Generated, do not edit\n10.0.0.1 # office block\n# 10.0.0.2 expired\n10.0.0.3\n",
            "",
            "10.0.0.1 10.0.0.3",
        ),
        ("# Expired\n# 10.0.0.2\n\n# Current\n10.0.0.3\n", "", "10.0.0.3"),
        ("10.0.0.1 # finds expired certificates\n", "--ignore-comments", "10.0.0.1"),
    ] {
        let site = Site::default();
        import(&site, input, flags).await.ok();
        let listed = allowlist(&site, "list --json").await.json();
        assert_eq!(listed["allow"][0]["networks"], json!(networks.split(' ').collect::<Vec<_>>()), "{flags}");
    }
}

#[tokio::test]
async fn a_heading_or_a_comment_that_says_the_opposite_stops_the_import() {
    let site = Site::default();
    for (input, flags, words) in [
        ("10.0.1.0/24\n10.0.2.0/24 # expired\n", "", "line 2: its comment says `expired`"),
        ("10.0.1.0/24 // remove after 2020-01-01\n", "", "--ignore-comments"),
        ("10.0.1.0/24 # until May\n", "--column all", "line 1: its comment"),
        ("10.0.1.0/24\n\n# Blocked\n10.0.2.0/24\n", "", "line 4: its comment says `Blocked`"),
        ("IP\n10.0.0.1\n10.0.0.2 # do not use\n", "", "line 3: its comment"),
        ("Name IP\nweb 10.0.0.1\nold 10.0.0.2 # retired\n", "", "line 3: its comment"),
        ("10.0.0.1 # allowed\n", "--deny", "the rule would deny it"),
        ("Denied networks,Owner\n10.0.1.0/24,ops\n", "", "give --deny, or give --ignore-column 1"),
        ("Owner,BlockedIPs\nops,10.0.1.0/24\n", "--where Owner=ops", "headed `BlockedIPs`"),
        ("Blocklist\n10.0.1.0/24\n", "", "headed `Blocklist`"),
        ("Networks to block,\nIP,Owner\n10.0.1.0/24,ops\n", "", "headed `Networks to block`"),
        ("Allowed IPs\n10.0.1.0/24\n", "--deny", "leave out --deny"),
    ] {
        let output = import(&site, input, flags).await;
        assert_contains(&output.stderr, words);
        assert_eq!((output.status, site.path("allowlist.toml").exists()), (2, false), "{input} {flags}");
    }
    import(&site, "Denied networks\n10.0.1.0/24 # not allowed\n", "--deny").await.ok();
    assert_eq!(allowlist(&site, "list --json").await.json()["deny"][0]["networks"], json!(["10.0.1.0/24"]));
}
