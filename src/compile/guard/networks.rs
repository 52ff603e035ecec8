//! Networks that the guard protects: those too wide to block, and those not routed on the internet.

use std::net::IpAddr;
use std::sync::LazyLock;

use crate::entry::Network;

/// The networks that IANA reserves, apart from those for documentation. In IPv6, only `2000::/3` is
/// routed.
pub static NON_ROUTABLE: LazyLock<NetworkSet> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 ::/3 2001:2::/48 2001:10::/28 4000::/2 8000::/1"
        .split(' ')
        .map(|text| text.parse().expect("a network"))
        .collect()
});

/// Whether the network is wider than an IPv4 /8 or an IPv6 /16.
#[inline]
pub fn is_too_wide(network: &Network) -> bool {
    let host_bits = if network.first().is_ipv4() { 32 - 8 } else { 128 - 16 };
    network.span() >> host_bits != 0
}

/// Ascending ranges that do not overlap, each as its first and last address.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct NetworkSet(Vec<(IpAddr, IpAddr)>);

impl NetworkSet {
    /// The first range that ends at or after the start of the network.
    #[inline]
    fn first_not_before(&self, network: &Network) -> Option<&(IpAddr, IpAddr)> {
        self.0.get(self.0.partition_point(|(_, last)| *last < network.first()))
    }

    #[inline]
    pub fn overlaps(&self, network: &Network) -> bool {
        self.first_not_before(network).is_some_and(|(first, _)| *first <= network.last())
    }

    /// The first and the last address of each range.
    pub fn ends(&self) -> impl Iterator<Item = IpAddr> {
        self.0.iter().flat_map(|&(first, last)| [first, last])
    }

    /// Whether one range of the set holds all of the network.
    pub fn covers(&self, network: &Network) -> bool {
        self.first_not_before(network)
            .is_some_and(|(first, last)| *first <= network.first() && network.last() <= *last)
    }
}

impl FromIterator<Network> for NetworkSet {
    fn from_iter<I: IntoIterator<Item = Network>>(networks: I) -> Self {
        let mut ranges: Vec<_> = networks.into_iter().map(|it| (it.first(), it.last())).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|(first, last), (_, earlier_last)| {
            let overlaps = first <= earlier_last;
            if overlaps {
                *earlier_last = (*last).max(*earlier_last);
            }
            overlaps
        });
        Self(ranges)
    }
}
