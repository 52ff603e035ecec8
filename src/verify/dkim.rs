//! A header as it was sent, and the signatures in it.

use mail_auth::common::crypto::{Algorithm, HashAlgorithm};
use mail_auth::common::headers::Header;
use mail_auth::dkim::{self, Canonicalization};
use mail_auth::{AuthenticatedMessage, DkimResult, DnsError, Error, MessageAuthenticator};

use crate::address::Address;
use crate::mail::{BodyHashes, Check, CheckError, MemoryBudget, NoProof, Signature};

/// How many signatures are considered, from the top of the header.
const MAX_SIGNATURES: usize = 16;
const MAX_SIGNED_NAMES: usize = 256;
const MAX_FIELDS: usize = 10_000;
const MAX_HEADER_BYTES: usize = 2 << 20;
/// Headers that must not be repeated. A signature covers the last of each, and a reader may be
/// shown a copy that was put in above it.
const SINGLE_HEADERS: [&str; 2] = ["From", "Subject"];

/// The fields of a header, byte for byte as they were sent, and its parsed signatures.
#[derive(Default)]
pub struct SignedHeader {
    /// Names and values in turn, without the colons. Lines end in CRLF.
    text: Vec<u8>,
    /// Where each name and its value end.
    ends: Vec<[usize; 2]>,
    /// The signatures, each with its position among the fields.
    signatures: Vec<(usize, mail_auth::Result<dkim::Signature>)>,
    /// How often each of [`SINGLE_HEADERS`] has come.
    counts: [usize; SINGLE_HEADERS.len()],
    /// The result for every signature, if a limit has made fields go missing.
    overrun: Option<Check>,
    memory: MemoryBudget,
}

impl SignedHeader {
    /// Adds a field. `value` is all that follows the colon, with or without the last line end.
    pub fn add(&mut self, name: &[u8], value: &[u8]) {
        let is = |known: &str| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes());
        for (count, single) in self.counts.iter_mut().zip(SINGLE_HEADERS) {
            *count += usize::from(is(single));
        }
        let bytes = name.len() + value.len();
        if self.ends.len() == MAX_FIELDS || self.text.len() + bytes > MAX_HEADER_BYTES {
            self.overrun = Some(Check::Fail(NoProof::HeaderTooLarge));
            return;
        }
        if is("DKIM-Signature") && self.signatures.len() < MAX_SIGNATURES {
            self.signatures.push((self.ends.len(), dkim::Signature::parse(value)));
        }
        if self.overrun.is_some() || !self.memory.take(bytes + 2 * size_of::<[usize; 2]>()) {
            self.overrun.get_or_insert(Check::Error(CheckError::Memory));
            return;
        }
        self.text.extend_from_slice(name);
        let name_end = self.text.len();
        for line in value.strip_suffix(b"\n").unwrap_or(value).split(|&byte| byte == b'\n') {
            self.text.extend_from_slice(line.strip_suffix(b"\r").unwrap_or(line));
            self.text.extend_from_slice(b"\r\n");
        }
        self.ends.push([name_end, self.text.len()]);
    }

    /// The signatures. Each is unchecked, unless it fails without any look-up.
    pub fn signatures(&self) -> Vec<Signature> {
        let describe = |(_, parsed): &(usize, mail_auth::Result<dkim::Signature>)| match parsed {
            Ok(signature) => Signature {
                domain: Address::from_unquoted(&format!("x@{}", signature.d)).domain().into(),
                check: self
                    .flaw(signature)
                    .map(Check::Fail)
                    .or(self.overrun.clone())
                    .unwrap_or_default(),
            },
            Err(error) => Signature {
                domain: String::new(),
                check: Check::Fail(NoProof::UnreadableSignature(error.to_string())),
            },
        };
        self.signatures.iter().map(describe).collect()
    }

    /// Why the signature proves nothing even if it is valid.
    fn flaw(&self, signature: &dkim::Signature) -> Option<NoProof> {
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let doubled = SINGLE_HEADERS.iter().zip(self.counts).find(|(_, count)| *count > 1);
        Some(if let Some((name, _)) = doubled {
            NoProof::RepeatedHeader(name)
        } else if !signature.h.iter().any(|name| name.eq_ignore_ascii_case("From")) {
            NoProof::FromUnsigned
        } else if signature.h.len() > MAX_SIGNED_NAMES {
            NoProof::TooManySignedHeaders(MAX_SIGNED_NAMES)
        } else if signature.a == Algorithm::RsaSha1 {
            NoProof::Sha1
        } else if !signature.d.bytes().chain(signature.s.bytes()).all(is_name_byte) {
            // The key must be sought under the very name that is aligned.
            NoProof::BadKeyName
        } else {
            return None;
        })
    }

    /// Checks the signature at this position, which must be unchecked. Fails if DNS gives no
    /// answer.
    pub async fn verify(
        &self,
        position: usize,
        body: BodyHashes,
        authenticator: &MessageAuthenticator,
    ) -> anyhow::Result<Check> {
        let (place, Ok(signature)) = &self.signatures[position] else {
            unreachable!("an unreadable signature has already failed")
        };
        // The hash is of the whole body, so an `l=` passes only if it leaves nothing out.
        let hash = match signature.cb {
            Canonicalization::Simple => body.simple,
            Canonicalization::Relaxed => body.relaxed,
        };
        if signature.bh != hash {
            let cause =
                if signature.l > 0 { NoProof::BodyChangedOrUnsigned } else { NoProof::BodyChanged };
            return Ok(Check::Fail(cause));
        }
        let mut start = 0;
        let field = |&[name_end, end]: &[usize; 2]| {
            (&self.text[std::mem::replace(&mut start, end)..name_end], &self.text[name_end..end])
        };
        let headers: Vec<_> = self.ends.iter().map(field).collect();
        let (name, value) = headers[*place];
        // Reports and third-party signers would only cost look-ups.
        let header = dkim::Signature { r: false, atps: None, ..signature.clone() };
        let message = AuthenticatedMessage {
            headers,
            body_hashes: vec![(header.cb, HashAlgorithm::Sha256, header.l, hash.into())],
            dkim_headers: vec![Header { name, value, header }],
            ..AuthenticatedMessage::default()
        };
        let outputs = authenticator.verify_dkim(&message).await;
        let cause = match outputs.first().map_or(&DkimResult::None, |output| output.result()) {
            DkimResult::Pass => return Ok(Check::Pass),
            DkimResult::TempError(error) => anyhow::bail!("{error}"),
            DkimResult::PermError(Error::Dns(DnsError::RecordNotFound(_))) => {
                NoProof::NoKey(signature.s.clone())
            }
            DkimResult::Fail(Error::Crypto(_)) => NoProof::HeaderChanged,
            other => NoProof::Other(other.to_string()),
        };
        Ok(Check::Fail(cause))
    }
}
