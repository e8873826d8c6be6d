//! Tests the MAC on the agent's messages against the worked example in the manual (LEGATE-SEC-001).
#![allow(clippy::unwrap_used)]

use bytes::Bytes;
use legate_protocol::*;

const MANUAL: &str = include_str!("../../docs/reference/protocol.md");

/// The example's records: the hello, the welcome, a `mac`, a result and its `mac`.
fn example() -> Vec<Frame> {
    let section = MANUAL.split_once("### With a MAC").unwrap().1.split("\n## ").next().unwrap();
    let bytes_of = |line: &str| match line.starts_with('{') {
        true => Some(line.as_bytes().to_vec()),
        false => hex::decode(line.replace(' ', "")).ok(),
    };
    let lines = section.lines().filter_map(|line| bytes_of(line.strip_prefix("    ")?));
    Frames::parse(lines.flatten().collect::<Vec<_>>().into()).unwrap().collect()
}

fn agreement(first_byte: u8) -> KeyAgreement {
    KeyAgreement::from_private_key(&std::array::from_fn(|index| first_byte + index as u8)).unwrap()
}

fn planes_mac(hello: &Frame, welcome: &Frame) -> LinkMac {
    agreement(96).finish(agreement(64).share(), hello, welcome).unwrap()
}

/// Returns the control plane's MAC state after it has verified message 0, together with message 1.
fn confirmed() -> (LinkMac, Bytes) {
    let records = example();
    let mut mac = planes_mac(&records[0], &records[1]);
    assert_eq!(mac.verify(records[2].as_bytes().clone()), Ok(Bytes::new()));
    (mac, [&records[3].as_bytes()[..], records[4].as_bytes()].concat().into())
}

#[test]
fn the_worked_example_is_what_an_agent_sends_and_a_plane_accepts() {
    let [hello, welcome, first, result, second] = &example().try_into().unwrap();
    let Ok(AgentRecord::Hello(Hello { key_share: agents_share, .. })) = AgentRecord::decode(hello) else {
        unreachable!()
    };
    let Ok(PlaneRecord::Welcome(Welcome { key_share: Some(planes_share), .. })) =
        PlaneRecord::decode(welcome)
    else {
        unreachable!()
    };
    assert_eq!((agents_share, planes_share), (Some(agreement(64).share()), agreement(96).share()));
    let mut agents_mac = agreement(64).finish(planes_share, hello, welcome).unwrap();
    assert_eq!(agents_mac.tag(&[]), first.as_bytes()[..]);
    assert_eq!(agents_mac.tag(result.as_bytes()), second.as_bytes()[..]);

    let (mut mac, message) = confirmed();
    assert_eq!(mac.verify(message).as_ref(), Ok(result.as_bytes()));
    assert_eq!(AgentRecord::decode(second), Ok(AgentRecord::Unknown), "a plane without MACs ignores it");
}

#[test]
fn every_flipped_bit_and_every_cut_fails() {
    let message = confirmed().1;
    for index in 0..message.len() {
        let mut flipped = message.to_vec();
        flipped[index] ^= 1 << (index % 8);
        assert_eq!(confirmed().0.verify(flipped.into()), Err(BadMac), "byte {index}");
        assert_eq!(confirmed().0.verify(message.slice(..index)), Err(BadMac), "length {index}");
    }
}

#[test]
fn a_message_holds_only_once_in_its_place_on_its_link() {
    let (records, (mut repeated, message)) = (example(), confirmed());
    repeated.verify(message.clone()).unwrap();
    assert_eq!(repeated.verify(message.clone()), Err(BadMac));
    assert_eq!(planes_mac(&records[0], &records[1]).verify(message.clone()), Err(BadMac));

    let other = &records[3];
    for (hello, welcome) in [(other, &records[1]), (&records[0], other)] {
        assert_eq!(planes_mac(hello, welcome).verify(records[2].as_bytes().clone()), Err(BadMac));
    }
    let mut failed = planes_mac(&records[0], &records[1]);
    assert_eq!([failed.verify(Bytes::new()), failed.verify(message)], [Err(BadMac), Err(BadMac)]);
}

#[test]
fn a_key_share_that_would_make_the_secret_zero_is_refused() {
    let (records, zero) = (example(), KeyShare::try_from(format!("{}=", "A".repeat(43))).unwrap());
    assert_eq!(agreement(96).finish(zero, &records[0], &records[1]).err(), Some(InvalidKeyShare));
}
