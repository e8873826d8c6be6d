//! Any bytes are either refused or parsed as records. A parsed job is unchanged after it is encoded and
//! parsed again. No input is accepted as a message with a valid MAC.
#![no_main]

use legate_protocol::{AgentRecord, Frames, KeyAgreement, PlaneRecord};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Lengths are hard to guess, so the input is also tried as one record's header.
    let framed = [&(bytes.len() as u32).to_be_bytes(), &[0; 4], bytes].concat();
    let (agreement, opening) =
        (KeyAgreement::from_private_key(&[7; 32]).unwrap(), AgentRecord::Drain.encode(&[]).unwrap());
    let share = agreement.share();
    assert!(agreement.finish(share, &opening, &opening).unwrap().verify(bytes.to_vec().into()).is_err());
    for frame in [bytes.to_vec(), framed]
        .into_iter()
        .filter_map(|message| Frames::parse(message.into()).ok())
        .flatten()
    {
        let _ = AgentRecord::decode(&frame);
        if let Ok(record @ PlaneRecord::Job(_)) = PlaneRecord::decode(&frame) {
            assert_eq!(PlaneRecord::decode(&record.encode(&frame.body()).unwrap()), Ok(record));
        }
    }
});
