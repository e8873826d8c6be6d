//! Builds and reads the messages of Kerberos (RFC 4120), and wraps one for HTTP (RFC 4121 and RFC 4178).
//!
//! `picky-krb` supplies the types and the cryptography. A function returns `None` if its input is malformed.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use picky_asn1::bit_string::BitString;
use picky_asn1::date::GeneralizedTime;
use picky_asn1::restricted_string::Ia5String;
use picky_asn1::wrapper::{Asn1SequenceOf, BitStringAsn1, IntegerAsn1, OctetStringAsn1, Optional};
use picky_asn1_der::{from_bytes, to_vec};
use picky_krb::constants::key_usages::{
    AP_REQ_AUTHENTICATOR, AS_REP_ENC, AS_REQ_TIMESTAMP, TGS_REP_ENC_SESSION_KEY,
    TGS_REQ_PA_DATA_AP_REQ_AUTHENTICATOR, TGS_REQ_PA_DATA_AP_REQ_AUTHENTICATOR_CKSUM,
};
use picky_krb::constants::types::{
    AP_REQ_MSG_TYPE, AS_REQ_MSG_TYPE, NT_PRINCIPAL, NT_SRV_INST, TGS_REQ_MSG_TYPE,
};
use picky_krb::crypto::CipherSuite;
use picky_krb::data_types::{
    Authenticator, AuthenticatorInner, Checksum, EncryptedData, EtypeInfo2, KerberosStringAsn1, KerberosTime,
    PaData, PaEncTsEnc, PrincipalName, Realm, Ticket,
};
use picky_krb::messages::{
    ApReq, ApReqInner, AsRep, AsReq, EncAsRepPart, EncKdcRepPart, EncTgsRepPart, KdcRep, KdcReq, KdcReqBody,
    KrbError, TgsRep, TgsReq,
};
use zeroize::Zeroizing;

use super::{Principal, ServiceName};

const VERSION: u32 = 5;
const PA_TGS_REQ: u32 = 1;
const PA_ENC_TIMESTAMP: u32 = 2;
const PA_ETYPE_INFO2: u32 = 19;
const GSS_CHECKSUM: u32 = 0x8003;
const REQUESTED_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// The object identifiers of SPNEGO and of Kerberos, in DER.
const SPNEGO: &[u8] = &[6, 6, 0x2b, 6, 1, 5, 5, 2];
const KERBEROS: &[u8] = &[6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x12, 1, 2, 2];

pub(super) struct Key {
    pub(super) suite: CipherSuite,
    pub(super) bytes: Zeroizing<Vec<u8>>,
}

/// A ticket, and what is needed to use it.
pub(super) struct Credential {
    realm: Realm,
    client: PrincipalName,
    ticket: Ticket,
    session_key: Key,
    /// This is measured on the KDC's clock, so the agent's own clock cannot make it wrong.
    pub(super) lifetime: Duration,
}

/// A request to a KDC, and what its reply must repeat.
pub(super) struct Request {
    pub(super) bytes: Vec<u8>,
    nonce: IntegerAsn1,
    service: String,
}

/// A KDC's error message.
pub(super) struct Refusal {
    pub(super) code: u32,
    /// The key that the KDC wants a timestamp to be encrypted with.
    pub(super) preferred_suite: Option<CipherSuite>,
}

impl Key {
    /// The supported encryption types, strongest first.
    pub(super) const SUITES: [CipherSuite; 2] =
        [CipherSuite::Aes256CtsHmacSha196, CipherSuite::Aes128CtsHmacSha196];

    fn encrypt(&self, usage: i32, message: &impl serde::Serialize) -> Option<EncryptedData> {
        let cipher = self.suite.cipher().encrypt(&self.bytes, usage, &to_vec(message).ok()?).ok()?;
        Some(EncryptedData {
            etype: integer((&self.suite).into()).into(),
            kvno: Optional(None),
            cipher: OctetStringAsn1(cipher).into(),
        })
    }

    fn decrypt(&self, usage: i32, data: &EncryptedData) -> Option<Zeroizing<Vec<u8>>> {
        suite_of(&data.etype).filter(|suite| *suite == self.suite)?;
        self.suite.cipher().decrypt(&self.bytes, usage, &data.cipher.0.0).ok().map(Zeroizing::new)
    }
}

impl Request {
    /// Asks for a ticket-granting ticket. `proof` is the key that proves the client's identity in advance.
    pub(super) fn login(client: &Principal, keys: &[Key], proof: Option<&Key>) -> Option<Self> {
        let service = format!("krbtgt/{}", client.realm);
        let mut body = request_body(text(&client.realm)?, &service, keys.iter().map(|key| &key.suite))?;
        body.cname = Optional(Some(name(NT_PRINCIPAL, &client.name)?.into()));
        let padata = match proof {
            None => None,
            Some(key) => {
                let (time, microseconds) = unique_time()?;
                let now =
                    PaEncTsEnc { patimestamp: time.into(), pausec: Optional(Some(microseconds.into())) };
                Some(padata(PA_ENC_TIMESTAMP, &key.encrypt(AS_REQ_TIMESTAMP, &now)?)?)
            }
        };
        let nonce = body.nonce.0.clone();
        Some(Self {
            bytes: to_vec(&AsReq::from(request(AS_REQ_MSG_TYPE, padata, body))).ok()?,
            nonce,
            service,
        })
    }

    /// Asks for a ticket to `service`.
    pub(super) fn service(granting: &Credential, service: &ServiceName) -> Option<Self> {
        let body = request_body(granting.ticket.0.realm.0.clone(), &service.0, Key::SUITES.iter())?;
        let (key, usage) = (&granting.session_key, TGS_REQ_PA_DATA_AP_REQ_AUTHENTICATOR_CKSUM);
        let kind = key.suite.cipher().checksum_type();
        let sum = kind.hasher().checksum(&key.bytes, usage, &to_vec(&body).ok()?).ok()?;
        let proof = granting.present(TGS_REQ_PA_DATA_AP_REQ_AUTHENTICATOR, kind.into(), sum)?;
        let nonce = body.nonce.0.clone();
        let request = TgsReq::from(request(TGS_REQ_MSG_TYPE, Some(padata(PA_TGS_REQ, &proof)?), body));
        Some(Self { bytes: to_vec(&request).ok()?, nonce, service: service.0.clone() })
    }

    pub(super) fn read_login_reply(&self, reply: &[u8], keys: &[Key]) -> Option<Credential> {
        let reply = from_bytes::<AsRep>(reply).ok()?.0;
        let part = keys.iter().find_map(|key| key.decrypt(AS_REP_ENC, &reply.enc_part))?;
        self.credential(reply, &part)
    }

    pub(super) fn read_service_reply(&self, reply: &[u8], granting: &Credential) -> Option<Credential> {
        let reply = from_bytes::<TgsRep>(reply).ok()?.0;
        let part = granting.session_key.decrypt(TGS_REP_ENC_SESSION_KEY, &reply.enc_part)?;
        self.credential(reply, &part)
    }

    fn credential(&self, reply: KdcRep, decrypted: &[u8]) -> Option<Credential> {
        // MIT's KDC uses the second tag for both kinds of reply, which RFC 4120 allows.
        let part: EncKdcRepPart = from_bytes::<EncAsRepPart>(decrypted)
            .map(|part| part.0)
            .or_else(|_| from_bytes::<EncTgsRepPart>(decrypted).map(|part| part.0))
            .ok()?;
        // A request travels in the clear, so someone on the network could have changed the service in it.
        let service = Vec::from_iter(part.sname.name_string.0.0.iter().map(|part| part.as_utf8())).join("/");
        if part.nonce.0 != self.nonce || !service.eq_ignore_ascii_case(&self.service) {
            return None;
        }
        let start = part.start_time.0.as_ref().map_or(&part.auth_time.0, |time| &time.0);
        Some(Credential {
            lifetime: civil(&part.end_time)?.duration_since(civil(start)?).try_into().ok()?,
            session_key: Key { suite: suite_of(&part.key.key_type)?, bytes: part.key.0.key_value.0.0.into() },
            realm: reply.crealm.0,
            client: reply.cname.0,
            ticket: reply.ticket.0,
        })
    }
}

impl Refusal {
    pub(super) fn read(reply: &[u8]) -> Option<Self> {
        let error = from_bytes::<KrbError>(reply).ok()?.0;
        let preferred_suite = error.e_data.0.as_ref().and_then(|data| {
            let hints = from_bytes::<Asn1SequenceOf<PaData>>(&data.0.0).ok()?.0;
            let hint = hints.iter().find(|hint| hint.padata_type.0 == integer(PA_ETYPE_INFO2))?;
            from_bytes::<EtypeInfo2>(&hint.padata_data.0.0)
                .ok()?
                .0
                .iter()
                .find_map(|entry| suite_of(&entry.etype))
        });
        Some(Self { code: error.error_code.0, preferred_suite })
    }
}

impl Credential {
    /// Returns the first token of a SPNEGO exchange. It asks for no reply, so it is also the last.
    pub(super) fn spnego_token(&self) -> Option<Vec<u8>> {
        // The checksum has the length of the channel bindings, empty bindings, and no flags.
        let mut checksum = vec![0; 24];
        checksum[0] = 16;
        let request = to_vec(&self.present(AP_REQ_AUTHENTICATOR, GSS_CHECKSUM, checksum)?).ok()?;
        let token = tagged(0x60, &[KERBEROS, &[1, 0], &request])?;
        let mechanisms = tagged(0xa0, &[&tagged(0x30, &[KERBEROS])?])?;
        let offer = tagged(0x30, &[&mechanisms, &tagged(0xa2, &[&tagged(0x04, &[&token])?])?])?;
        tagged(0x60, &[SPNEGO, &tagged(0xa0, &[&offer])?])
    }

    /// Returns the ticket with a fresh proof that the sender knows its session key.
    fn present(&self, usage: i32, checksum_type: u32, checksum: Vec<u8>) -> Option<ApReq> {
        let (time, microseconds) = unique_time()?;
        let checksum =
            Checksum { cksumtype: integer(checksum_type).into(), checksum: OctetStringAsn1(checksum).into() };
        let authenticator = Authenticator::from(AuthenticatorInner {
            authenticator_vno: integer(VERSION).into(),
            crealm: self.realm.clone().into(),
            cname: self.client.clone().into(),
            cksum: Optional(Some(checksum.into())),
            cusec: microseconds.into(),
            ctime: time.into(),
            subkey: Optional(None),
            seq_number: Optional(Some(random_integer()?.into())),
            authorization_data: Optional(None),
        });
        Some(ApReq::from(ApReqInner {
            pvno: integer(VERSION).into(),
            msg_type: integer(AP_REQ_MSG_TYPE.into()).into(),
            ap_options: no_flags().into(),
            ticket: self.ticket.clone().into(),
            authenticator: self.session_key.encrypt(usage, &authenticator)?.into(),
        }))
    }
}

fn request(kind: u8, padata: Option<PaData>, body: KdcReqBody) -> KdcReq {
    KdcReq {
        pvno: integer(VERSION).into(),
        msg_type: integer(kind.into()).into(),
        padata: Optional(padata.map(|entry| Asn1SequenceOf(vec![entry]).into())),
        req_body: body.into(),
    }
}

fn request_body<'a>(
    realm: Realm,
    service: &str,
    suites: impl Iterator<Item = &'a CipherSuite>,
) -> Option<KdcReqBody> {
    Some(KdcReqBody {
        kdc_options: no_flags().into(),
        cname: Optional(None),
        realm: realm.into(),
        sname: Optional(Some(name(NT_SRV_INST, service)?.into())),
        from: Optional(None),
        till: kerberos_time(Timestamp::now().checked_add(REQUESTED_LIFETIME).ok()?)?.into(),
        rtime: Optional(None),
        nonce: random_integer()?.into(),
        etype: Asn1SequenceOf(suites.map(|suite| integer(suite.into())).collect()).into(),
        addresses: Optional(None),
        enc_authorization_data: Optional(None),
        additional_tickets: Optional(None),
    })
}

fn padata(kind: u32, value: &impl serde::Serialize) -> Option<PaData> {
    Some(PaData {
        padata_type: integer(kind).into(),
        padata_data: OctetStringAsn1(to_vec(value).ok()?).into(),
    })
}

fn name(kind: u8, name: &str) -> Option<PrincipalName> {
    let components = name.split('/').map(text).collect::<Option<_>>()?;
    Some(PrincipalName {
        name_type: integer(kind.into()).into(),
        name_string: Asn1SequenceOf(components).into(),
    })
}

fn text(text: &str) -> Option<KerberosStringAsn1> {
    Ia5String::from_string(text.into()).ok().map(Into::into)
}

fn no_flags() -> BitStringAsn1 {
    BitString::with_bytes(vec![0; 4]).into()
}

/// DER has no leading zero bytes, except for one that keeps a number positive.
fn integer(value: u32) -> IntegerAsn1 {
    let bytes = u64::from(value).to_be_bytes();
    IntegerAsn1(bytes[7 - (u32::BITS - value.leading_zeros()) as usize / 8..].to_vec())
}

/// Some KDCs read these numbers as signed, so the highest bit is left clear.
fn random_integer() -> Option<IntegerAsn1> {
    let mut bytes = [0; 4];
    aws_lc_rs::rand::fill(&mut bytes).ok()?;
    Some(integer(u32::from_be_bytes(bytes) >> 1))
}

fn suite_of(key_type: &IntegerAsn1) -> Option<CipherSuite> {
    Key::SUITES.into_iter().find(|suite| integer(suite.into()) == *key_type)
}

/// Returns the time and its microseconds. A server takes two messages with the same time for a replay.
fn unique_time() -> Option<(KerberosTime, IntegerAsn1)> {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = Timestamp::now().as_microsecond();
    // If the clock was set back by more than a second, the new time is believed.
    let next = |last: i64| if (0..1_000_000).contains(&(last - now)) { last + 1 } else { now };
    let last = LAST.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| Some(next(last))).ok()?;
    let time = Timestamp::from_microsecond(next(last)).ok()?;
    Some((kerberos_time(time)?, integer(time.subsec_microsecond().unsigned_abs())))
}

fn kerberos_time(time: Timestamp) -> Option<KerberosTime> {
    let time = TimeZone::UTC.to_datetime(time);
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i8::unsigned_abs);
    GeneralizedTime::new(time.year().unsigned_abs(), month, day, hour, minute, second).map(Into::into)
}

fn civil(time: &KerberosTime) -> Option<jiff::civil::DateTime> {
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(u8::cast_signed);
    jiff::civil::DateTime::new(time.year().cast_signed(), month, day, hour, minute, second, 0).ok()
}

/// Returns a DER value with any tag. GSS-API's wrappers hold bytes that are not DER, so they have no types.
fn tagged(tag: u8, parts: &[&[u8]]) -> Option<Vec<u8>> {
    let mut value = to_vec(&OctetStringAsn1(parts.concat())).ok()?;
    *value.first_mut()? = tag;
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_minimal_and_positive() {
        let cases: [(u32, &[u8]); 5] = [
            (0, &[0]),
            (127, &[127]),
            (128, &[0, 128]),
            (0x8003, &[0, 0x80, 3]),
            (u32::MAX, &[0, 255, 255, 255, 255]),
        ];
        cases.into_iter().for_each(|(value, bytes)| assert_eq!(integer(value).0, bytes));
    }

    /// A ticket can be delegated only if the login that led to it asked for a forwardable or proxiable ticket.
    #[test]
    fn a_login_asks_for_no_ticket_that_could_be_delegated() {
        let key = Key { suite: CipherSuite::Aes256CtsHmacSha196, bytes: vec![7; 32].into() };
        let login = Request::login(&"legate@CORP.EXAMPLE".parse().unwrap(), &[key], None).unwrap();
        let options = from_bytes::<AsReq>(&login.bytes).unwrap().0.req_body.0.kdc_options.0;
        assert_eq!(options.0.payload_view(), [0; 4]);
    }

    #[test]
    fn no_two_messages_have_the_same_time() {
        let times = (0..1000).map(|_| unique_time().map(|(time, micros)| (civil(&time), micros.0)).unwrap());
        assert_eq!(std::collections::BTreeSet::from_iter(times).len(), 1000);
    }
}
