//! IP addresses, CIDR blocks and ranges.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

/// One address, a CIDR block or a range. IPv4-mapped forms are held as IPv4.
///
/// The ends are kept as numbers, since an `IpAddr` is unaligned and slow to copy and compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(8))]
pub struct Network {
    first: u128,
    last: u128,
    is_ipv4: bool,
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

impl Network {
    #[inline]
    pub fn range(first: IpAddr, last: IpAddr) -> Result<Self, NetworkError> {
        let (first, last) = match (first.to_canonical(), last.to_canonical()) {
            (first @ IpAddr::V4(_), last @ IpAddr::V4(_)) => (first, last),
            _ => (first, last),
        };
        let is_sound = first.is_ipv4() == last.is_ipv4() && first <= last;
        let network = Self { first: bits(first), last: bits(last), is_ipv4: first.is_ipv4() };
        is_sound.then_some(network).ok_or(NetworkError::Backwards)
    }

    #[inline]
    pub fn is_ipv4(&self) -> bool {
        self.is_ipv4
    }

    /// The first and the last address, as numbers.
    #[inline]
    pub fn ends(&self) -> (u128, u128) {
        (self.first, self.last)
    }

    #[inline]
    pub fn first(&self) -> IpAddr {
        self.address(self.first)
    }

    #[inline]
    pub fn last(&self) -> IpAddr {
        self.address(self.last)
    }

    #[inline]
    fn address(&self, bits: u128) -> IpAddr {
        match self.is_ipv4 {
            true => Ipv4Addr::from_bits(bits as u32).into(),
            false => Ipv6Addr::from_bits(bits).into(),
        }
    }

    /// One less than the number of addresses.
    #[inline]
    pub fn span(&self) -> u128 {
        self.last - self.first
    }

    #[inline]
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.overlaps(&ip.into())
    }

    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        let ((first, last), (other_first, other_last)) = (self.ends(), other.ends());
        self.is_ipv4 == other.is_ipv4 && first <= other_last && other_first <= last
    }

    /// Whether this network holds every address of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self.contains(other.first()) && self.contains(other.last())
    }

    #[inline]
    fn address_bits(&self) -> u8 {
        (if self.is_ipv4 { Ipv4Addr::BITS } else { Ipv6Addr::BITS }) as u8
    }

    /// How many leading bits all of the network's addresses have in common.
    #[inline]
    pub fn prefix_len(&self) -> u8 {
        self.address_bits() - (u128::BITS - (self.first ^ self.last).leading_zeros()) as u8
    }

    /// The CIDR block of this prefix length that holds the network's first address.
    #[inline]
    pub fn block(&self, prefix_len: u8) -> Self {
        let host_bits = self.address_bits().saturating_sub(prefix_len);
        let hosts = u128::MAX.unbounded_shr(u128::BITS - u32::from(host_bits));
        Self { first: self.first & !hosts, last: self.first | hosts, ..*self }
    }

    /// The smallest CIDR block that holds the network. Two ranges that do not overlap never have
    /// the same supernet.
    #[inline]
    pub fn supernet(&self) -> Self {
        self.block(self.prefix_len())
    }

    #[inline]
    pub fn is_cidr(&self) -> bool {
        *self == self.supernet()
    }

    /// The fewest CIDR blocks that make up the network.
    pub fn cidr_blocks(&self) -> IpSubnets {
        match (self.first(), self.last()) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).into(),
            (IpAddr::V6(first), IpAddr::V6(last)) => Ipv6Subnets::new(first, last, 0).into(),
            _ => unreachable!("the ends of a network are of one family"),
        }
    }

    /// The network as a CIDR block. `None` for any other range.
    #[inline]
    pub fn as_cidr(&self) -> Option<IpNet> {
        self.is_cidr().then(|| IpNet::new_assert(self.first(), self.prefix_len()))
    }
}

#[inline]
fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl From<Ipv4Addr> for Network {
    #[inline]
    fn from(ip: Ipv4Addr) -> Self {
        Self { first: ip.to_bits().into(), last: ip.to_bits().into(), is_ipv4: true }
    }
}

impl From<IpAddr> for Network {
    #[inline]
    fn from(ip: IpAddr) -> Self {
        match ip.to_canonical() {
            IpAddr::V4(ip) => ip.into(),
            IpAddr::V6(ip) => Self { first: ip.to_bits(), last: ip.to_bits(), is_ipv4: false },
        }
    }
}

impl From<IpNet> for Network {
    #[inline]
    fn from(block: IpNet) -> Self {
        Self::range(block.network(), block.broadcast()).expect("a block ends after it starts")
    }
}

/// Reads an address, a CIDR block or a range. An address may stand in square brackets, as Postfix
/// writes IPv6. Bits beyond a prefix are dropped.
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
            _ if self.span() == 0 => self.first().fmt(f),
            Some(block) => block.fmt(f),
            None => write!(f, "{}-{}", self.first(), self.last()),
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
            let block = network.supernet().as_cidr().unwrap();
            assert_eq!([network.to_string(), block.to_string()], [printed, supernet]);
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
