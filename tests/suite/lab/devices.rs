//! Tests devices, played by OpenSSL's server at a private address inside the lab.

use legate_tests::lab::{free_port, tool};
use legate_tests::*;

use crate::devices::{rig_for_devices, wait_for_pin};

const ADDRESS: &str = "192.168.50.2";

async fn openssl(rig: &Rig, arguments: &str) -> String {
    Output::of(tool("openssl").current_dir(rig.site.path("")).args(arguments.split(' '))).await.ok()
}

/// Makes `cert.pem` as X.509 version 1, with no name that a client would accept.
async fn make_certificate(rig: &Rig, key: &str) {
    openssl(rig, &format!("req -new -newkey {key} -nodes -keyout key.pem -subj /CN=bmc -out request.pem"))
        .await;
    // Later releases of OpenSSL make version 3 unless told otherwise.
    let version_1 = if openssl(rig, "version").await.starts_with("OpenSSL 3.0") {
        "x509 -req -signkey"
    } else {
        "req -x509v1 -config /dev/null -key"
    };
    openssl(rig, &format!("{version_1} key.pem -in request.pem -days 1 -out cert.pem")).await;
    assert_contains(&openssl(rig, "x509 -in cert.pem -noout -text").await, "Version: 1");
}

/// Starts a server, and makes it the allowlist's one device.
async fn serve(rig: &Rig, options: &str, pin: &str) -> Process {
    Output::of(tool("ip").args(["address", "replace", &format!("{ADDRESS}/32"), "dev", "lo"])).await.ok();
    let port = free_port();
    let arguments = format!("s_server -www -cert cert.pem -key key.pem -accept {ADDRESS}:{port} {options}");
    let server = Process::start(tool("openssl").current_dir(rig.site.path("")).args(arguments.split(' ')));
    until("OpenSSL to listen", async || tokio::net::TcpStream::connect((ADDRESS, port)).await.ok()).await;
    rig.site.write(
        "allowlist.toml",
        format!(
            "[[device]]\nname = \"bmc-1\"\naddress = \"{ADDRESS}\"\nport = {port}\npin = \"{}\"",
            pin.trim()
        ),
    );
    server
}

async fn fingerprint(rig: &Rig) -> String {
    openssl(rig, "x509 -in cert.pem -noout -fingerprint -sha256").await
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn version_1_certificates_work_when_pinned_over_tls_1_2_and_1_3() {
    let rig = rig_for_devices().await;
    for key in ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256", "ec -pkeyopt ec_paramgen_curve:P-384"] {
        make_certificate(&rig, key).await;
        for (option, protocol) in [("-tls1_2", "TLSv1.2"), ("-tls1_3", "TLSv1.3")] {
            let _server = serve(&rig, option, &fingerprint(&rig).await).await;
            assert_contains(
                &rig.site.legate(&["call", "api", "/"]).await.ok(),
                &format!("Protocol  : {protocol}"),
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_firmware_update_is_refused_until_the_device_is_repinned() {
    let rig = rig_for_devices().await;
    make_certificate(&rig, "rsa:2048").await;
    let before = serve(&rig, "-tls1_2", "first-use").await;
    let (_agent, mut link) = rig.start().await;
    let printed = fingerprint(&rig).await;
    wait_for_pin(
        &rig,
        &format!("sha256:{}", printed.trim().rsplit('=').next().unwrap().replace(':', "").to_lowercase()),
    )
    .await;
    assert_eq!(link.call(get("/")).await.outcome(), "200");
    assert_eq!(rig.site.audit_events("job")[0]["address"], ADDRESS);

    drop(before);
    make_certificate(&rig, "rsa:2048").await;
    let _after = serve(&rig, "-tls1_2", "first-use").await;
    rig.site.legate(&["reload"]).await.ok();
    assert_eq!(link.call(get("/")).await.outcome(), "pin_mismatch no");
    rig.site.legate(&["devices", "repin", "bmc-1", "--fingerprint", &fingerprint(&rig).await]).await.ok();
    assert_eq!(link.call(get("/")).await.outcome(), "200");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_device_with_only_old_cryptography_gets_an_error_that_says_so() {
    let rig = rig_for_devices().await;
    for (key, options, words) in [
        ("rsa:2048", "-tls1_2 -cipher AES128-GCM-SHA256", "RSA key exchange"),
        ("rsa:2048", "-tls1_2 -cipher ECDHE-RSA-AES128-SHA256", "CBC"),
        ("rsa:2048", "-tls1 -cipher ALL:@SECLEVEL=0", "TLS 1.0"),
        ("rsa:1024", "-tls1_2 -cipher ALL:@SECLEVEL=0", "RSA under 2048 bits"),
    ] {
        make_certificate(&rig, key).await;
        let _server = serve(&rig, options, &fingerprint(&rig).await).await;
        let printed = rig.site.legate(&["call", "api", "/"]).await.stderr;
        assert!(printed.starts_with("tls_failed") && printed.contains(words), "{options}: {printed}");
    }
}
