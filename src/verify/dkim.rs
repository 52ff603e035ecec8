//! A header as it was sent, and the signatures in it.

use mail_auth::common::crypto::{Algorithm, HashAlgorithm};
use mail_auth::common::headers::Header;
use mail_auth::dkim::{self, Canonicalization};
use mail_auth::{AuthenticatedMessage, DkimResult, DnsError, Error, MessageAuthenticator};

use crate::address::Address;
use crate::mail::{BodyHashes, Check, MemoryBudget, Signature};

/// Those further down are passed over.
const MAX_SIGNATURES: usize = 16;
const MAX_SIGNED_NAMES: usize = 256;
const MAX_FIELDS: usize = 10_000;
const MAX_HEADER_BYTES: usize = 2 << 20;
/// A signature covers the last of each, and a reader may be shown one that was put in above it.
const SINGLE_HEADERS: [&str; 2] = ["From", "Subject"];

#[derive(Default)]
pub struct SignedHeader {
    /// Names and values in turn, without the colons. Lines end in CRLF.
    text: Vec<u8>,
    /// Where each name and its value end.
    ends: Vec<[usize; 2]>,
    /// Each with its place among the fields.
    signatures: Vec<(usize, mail_auth::Result<dkim::Signature>)>,
    /// How often each of [`SINGLE_HEADERS`] has come.
    counts: [usize; SINGLE_HEADERS.len()],
    /// What becomes of every signature, since fields are missing.
    overrun: Option<Check>,
    memory: MemoryBudget,
}

impl SignedHeader {
    /// Takes all that follows the colon, with or without the last line end.
    pub fn add(&mut self, name: &[u8], value: &[u8]) {
        let is = |known: &str| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes());
        for (count, single) in self.counts.iter_mut().zip(SINGLE_HEADERS) {
            *count += usize::from(is(single));
        }
        let bytes = name.len() + value.len();
        if self.ends.len() == MAX_FIELDS || self.text.len() + bytes > MAX_HEADER_BYTES {
            self.overrun = Some(Check::Fail("the header is too large".into()));
            return;
        }
        if is("DKIM-Signature") && self.signatures.len() < MAX_SIGNATURES {
            self.signatures.push((self.ends.len(), dkim::Signature::parse(value)));
        }
        if self.overrun.is_some() || !self.memory.take(bytes + 2 * size_of::<[usize; 2]>()) {
            let cause = || Check::Error("too many large messages are under way".into());
            self.overrun.get_or_insert_with(cause);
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

    /// Each is unchecked, unless it fails at a glance.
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
                check: Check::Fail(format!("the signature cannot be read: {error}")),
            },
        };
        self.signatures.iter().map(describe).collect()
    }

    fn flaw(&self, signature: &dkim::Signature) -> Option<String> {
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let doubled = SINGLE_HEADERS.iter().zip(self.counts).find(|(_, count)| *count > 1);
        Some(if let Some((name, _)) = doubled {
            format!("the mail has more than one {name} header")
        } else if !signature.h.iter().any(|name| name.eq_ignore_ascii_case("From")) {
            "From is not among the signed headers".into()
        } else if signature.h.len() > MAX_SIGNED_NAMES {
            format!("the signature names more than {MAX_SIGNED_NAMES} headers")
        } else if signature.a == Algorithm::RsaSha1 {
            "the signature rests on SHA-1, which can be forged".into()
        } else if !signature.d.bytes().chain(signature.s.bytes()).all(is_name_byte) {
            // The key must be sought under the very name that is aligned.
            "the signature's domain or selector is no DNS name".into()
        } else {
            return None;
        })
    }

    /// Checks the signature at this position, which must be unchecked.
    pub async fn verify(
        &self,
        position: usize,
        body: BodyHashes,
        authenticator: &MessageAuthenticator,
    ) -> Check {
        let (place, Ok(signature)) = &self.signatures[position] else {
            unreachable!("one that cannot be read has failed")
        };
        // The hash is of the whole body, so an `l=` passes only if it leaves nothing out.
        let hash = match signature.cb {
            Canonicalization::Simple => body.simple,
            Canonicalization::Relaxed => body.relaxed,
        };
        if signature.bh != hash {
            let or_length = if signature.l > 0 { ", or l= leaves part of it unsigned" } else { "" };
            return Check::Fail(format!("the body has been changed{or_length}"));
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
        match outputs.first().map_or(&DkimResult::None, |output| output.result()) {
            DkimResult::Pass => Check::Pass,
            DkimResult::TempError(error) => Check::Error(error.to_string()),
            DkimResult::PermError(Error::Dns(DnsError::RecordNotFound(_))) => {
                Check::Fail(format!("the domain has no key named {}", signature.s))
            }
            DkimResult::Fail(Error::Crypto(_)) => {
                Check::Fail("a signed header has been changed, or the key is another".into())
            }
            other => Check::Fail(other.to_string()),
        }
    }
}
