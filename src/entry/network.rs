//! Runs of IP addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

/// One address, a CIDR block or a range. IPv4-mapped forms are held as IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network {
    first: IpAddr,
    last: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetworkError {
    #[error(
        "this is no IP address, network or range; write 192.0.2.7, 192.0.2.0/24 or 192.0.2.10-192.0.2.40"
    )]
    Syntax,
    #[error("the range ends before it starts, or mixes IPv4 and IPv6; correct one of its ends")]
    Backwards,
}

#[inline]
fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl Network {
    #[inline]
    pub fn range(first: IpAddr, last: IpAddr) -> Result<Self, NetworkError> {
        let (first, last) = match (first.to_canonical(), last.to_canonical()) {
            (first @ IpAddr::V4(_), last @ IpAddr::V4(_)) => (first, last),
            _ => (first, last),
        };
        let is_sound = first.is_ipv4() == last.is_ipv4() && first <= last;
        is_sound.then_some(Self { first, last }).ok_or(NetworkError::Backwards)
    }

    pub fn first(&self) -> IpAddr {
        self.first
    }

    pub fn last(&self) -> IpAddr {
        self.last
    }

    /// The number of its addresses, less one.
    #[inline]
    pub fn span(&self) -> u128 {
        bits(self.last) - bits(self.first)
    }

    #[inline]
    pub fn contains(&self, ip: IpAddr) -> bool {
        (self.first..=self.last).contains(&ip.to_canonical())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The smallest CIDR block that holds it. Ranges that do not overlap never share theirs.
    #[inline]
    pub fn supernet(&self) -> IpNet {
        let host_bits = u128::BITS - (bits(self.first) ^ bits(self.last)).leading_zeros();
        let all_bits = if self.first.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS };
        IpNet::new_assert(self.first, (all_bits - host_bits) as u8).trunc()
    }

    /// Nothing for a range that is no CIDR block.
    #[inline]
    pub fn as_cidr(&self) -> Option<IpNet> {
        let differing = bits(self.first) ^ bits(self.last);
        let is_block = differing & differing.wrapping_add(1) == 0 && self.span() == differing;
        is_block.then(|| self.supernet())
    }
}

impl From<IpAddr> for Network {
    #[inline]
    fn from(ip: IpAddr) -> Self {
        let ip = ip.to_canonical();
        Self { first: ip, last: ip }
    }
}

impl From<IpNet> for Network {
    #[inline]
    fn from(block: IpNet) -> Self {
        Self::range(block.network(), block.broadcast()).expect("a block ends after it starts")
    }
}

/// An address may stand in square brackets, as Postfix writes IPv6. Bits beyond a prefix are
/// dropped.
impl FromStr for Network {
    type Err = NetworkError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, NetworkError> {
        let address = |text: &str| {
            let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            inner.unwrap_or(text).parse::<IpAddr>().map_err(|_| NetworkError::Syntax)
        };
        if let Ok(single) = address(text) {
            return Ok(single.into());
        }
        if let Some((first, last)) = text.split_once('-') {
            return Self::range(address(first)?, address(last)?);
        }
        let (start, prefix) = text.split_once('/').ok_or(NetworkError::Syntax)?;
        let prefix = prefix.parse().map_err(|_| NetworkError::Syntax)?;
        IpNet::new(address(start)?, prefix).map(Self::from).map_err(|_| NetworkError::Syntax)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.as_cidr() {
            _ if self.first == self.last => self.first.fmt(f),
            Some(block) => block.fmt(f),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_printed_form_and_a_supernet() {
        for (text, printed, supernet) in [
            ("192.0.2.7/32", "192.0.2.7", "192.0.2.7/32"),
            ("192.0.2.7/24", "192.0.2.0/24", "192.0.2.0/24"),
            ("192.0.2.0-192.0.2.127", "192.0.2.0/25", "192.0.2.0/25"),
            ("192.0.2.10-192.0.2.40", "192.0.2.10-192.0.2.40", "192.0.2.0/26"),
            ("192.0.2.1-192.0.2.2", "192.0.2.1-192.0.2.2", "192.0.2.0/30"),
            ("::ffff:192.0.2.0/120", "192.0.2.0/24", "192.0.2.0/24"),
            ("[2001:DB8::]/32", "2001:db8::/32", "2001:db8::/32"),
            ("::/0", "::/0", "::/0"),
            ("0.0.0.0/0", "0.0.0.0/0", "0.0.0.0/0"),
        ] {
            let network: Network = text.parse().unwrap();
            assert_eq!([network.to_string(), network.supernet().to_string()], [printed, supernet]);
        }
        for text in ["192.0.2.9-192.0.2.8", "192.0.2.1-2001:db8::1", "192.0.2.0/33", "192.0.2"] {
            assert!(text.parse::<Network>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_families_are_apart() {
        let [all_v6, all_v4] = ["::/0", "0.0.0.0/0"].map(|text| text.parse::<Network>().unwrap());
        let mapped = "::ffff:192.0.2.7".parse().unwrap();
        assert!(all_v4.contains(mapped) && !all_v6.contains(mapped) && !all_v4.overlaps(&all_v6));
    }
}
