//! A keytab, a KDC's reply and a proxy's NTLM challenge are refused or read, and never cause a panic.
//!
//! These parsers are private to their crate, so their files are compiled here.
#![no_main]
#![allow(dead_code, reason = "only the parsers of the included files are called")]

#[path = "../../dial/src/kerberos/keytab.rs"]
mod keytab;
#[path = "../../dial/src/kerberos/messages.rs"]
mod messages;
#[path = "../../dial/src/kerberos/names.rs"]
mod names;
#[path = "../../dial/src/proxy/ntlm.rs"]
mod ntlm;

use picky_krb::crypto::CipherSuite;

use self::messages::{Key, Refusal, Request};
use self::names::{KdcAddress, Principal, ServiceName};

/// `names.rs` needs this to print an address.
mod tcp {
    pub(crate) fn authority(host: &str, port: u16) -> String {
        format!("{host}:{port}")
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let after = |start: &[u8]| [start, bytes].concat();
    let _ = keytab::account(&after(&[5, 2]), None);
    let _ = ntlm::authenticate(&after(b"NTLMSSP\0\x02\0\0\0"), "CORP\\legate", "password");
    let _ = Refusal::read(bytes);
    let keys = [Key { suite: CipherSuite::Aes256CtsHmacSha196, bytes: vec![7; 32].into() }];
    let _ = Request::login(&"legate@CORP.TEST".parse().unwrap(), &keys, None)
        .unwrap()
        .read_login_reply(bytes, &keys);
    let text = String::from_utf8_lossy(bytes);
    let _ = (text.parse::<Principal>(), text.parse::<ServiceName>(), text.parse::<KdcAddress>());
});
