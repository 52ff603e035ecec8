//! What a name in the zone stands for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_proto::rr::RecordType;

use super::query::MAX_NAME_BYTES;
use super::{Answer, Query, Zone};
use crate::address::Digest;

const IPV6_NIBBLES: usize = 32;
/// The name of `::ffff:0:0/96`, under which IPv4 addresses are asked for as IPv6 ones.
const IPV4_MAPPED: &str = "f.f.f.f.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0";

/// Room for the text of a name.
pub type NameBuffer = [u8; MAX_NAME_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    /// An IP address. An IPv4-mapped address is given as IPv4.
    Address(IpAddr),
    Domain(&'a str),
    Mailbox(Digest),
}

impl<'a> Subject<'a> {
    /// Reads a name that is in lower case and without the zone.
    #[inline]
    pub fn of(name: &'a str) -> Self {
        if let Some(address) = address(name) {
            return Self::Address(address);
        }
        Digest::from_dns_name(name).map_or(Self::Domain(name), Self::Mailbox)
    }

    /// Whether a test entry of RFC 5782 is always or never listed, or `None` for any other subject.
    #[inline]
    pub fn as_test_entry(&self) -> Option<bool> {
        match *self {
            Self::Domain("test") => Some(true),
            Self::Domain("invalid" | "_email") => Some(false),
            Self::Address(IpAddr::V4(address)) => match address.octets() {
                [127, 0, 0, last @ (1 | 2)] => Some(last == 2),
                _ => None,
            },
            _ => None,
        }
    }

    /// The name under which the subject is queried, without the zone.
    pub fn name(&self) -> String {
        match *self {
            Self::Address(IpAddr::V4(address)) => {
                Ipv4Addr::from_bits(address.to_bits().swap_bytes()).to_string()
            }
            Self::Address(IpAddr::V6(address)) => {
                let digits = format!("{:032x}", address.to_bits());
                digits.chars().rev().map(String::from).collect::<Vec<_>>().join(".")
            }
            Self::Domain(name) => name.into(),
            Self::Mailbox(digest) => digest.dns_label(),
        }
    }
}

/// Whether the names of IP addresses lie below this one. `1.0.0.2` is both 2.0.0.1 and the start of
/// 2001::/16. A resolver that minimises its queries passes through such names (RFC 9156).
#[inline]
pub fn is_above_addresses(name: &str, has_ipv6: bool) -> bool {
    let is_octet = |label: &str| label.parse::<u8>().is_ok();
    let dots = name.bytes().filter(|&byte| byte == b'.').count();
    if dots < 3 && name.split('.').all(is_octet) {
        return true;
    }
    name.len() == 2 * dots + 1
        && dots + 1 < IPV6_NIBBLES
        && nibbles(name).is_some()
        && (has_ipv6 || IPV4_MAPPED.ends_with(name) || name.ends_with(IPV4_MAPPED))
}

impl Zone {
    pub fn holds(&self, query: &Query) -> bool {
        self.labels_before(query.name()).is_some()
    }

    /// The name that is asked for, without the zone, or the answer if no list needs to be asked.
    #[inline]
    pub fn name_in<'a>(
        &self,
        query: &Query,
        buffer: &'a mut NameBuffer,
    ) -> Result<&'a str, Answer<'static>> {
        if let Some(fault) = query.fault {
            return Err(Answer::Error(fault));
        }
        let asks_for_listing =
            matches!(query.record_type, RecordType::A | RecordType::TXT | RecordType::ANY);
        match self.labels_before(query.name()) {
            None => Err(Answer::REFUSED),
            Some([]) => Err(Answer::Apex),
            Some(labels) => {
                dotted(labels, buffer).filter(|_| asks_for_listing).ok_or(Answer::NoData)
            }
        }
    }

    /// The part of a name before the zone's, if it is in the zone.
    fn labels_before<'a>(&self, name: &'a [u8]) -> Option<&'a [u8]> {
        let (labels, end) = name.split_at(name.len().checked_sub(self.name.len())?);
        let mut at = 0;
        while let Some(&length) = labels.get(at) {
            at += 1 + usize::from(length);
        }
        (at == labels.len() && end.eq_ignore_ascii_case(&self.name)).then_some(labels)
    }
}

/// Parses a reversed IP address of four octets or 32 nibbles.
#[inline]
fn address(name: &str) -> Option<IpAddr> {
    if name.len() == 2 * IPV6_NIBBLES - 1 {
        return Some(Ipv6Addr::from_bits(nibbles(name)?).to_canonical());
    }
    Some(Ipv4Addr::from_bits(name.parse::<Ipv4Addr>().ok()?.to_bits().swap_bytes()).into())
}

fn nibbles(name: &str) -> Option<u128> {
    name.as_bytes().rsplit(|&byte| byte == b'.').try_fold(0, |bits, label| match *label {
        [digit] => Some(bits << 4 | u128::from(char::from(digit).to_digit(16)?)),
        _ => None,
    })
}

/// Joins labels with dots, in lower case. Returns `None` if a label has a byte that no domain has,
/// such as a dot.
fn dotted<'a>(labels: &[u8], buffer: &'a mut NameBuffer) -> Option<&'a str> {
    let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | 0x80..);
    let text = &mut buffer[..labels.len()];
    text.copy_from_slice(labels);
    let mut rest = &mut *text;
    while let [length, after @ ..] = rest {
        let (label, after) = after.split_at_mut(usize::from(*length));
        if !label.iter().all(is_usual) {
            return None;
        }
        (*length, rest) = (b'.', after);
    }
    text.make_ascii_lowercase();
    str::from_utf8(&text[1..]).ok()
}
