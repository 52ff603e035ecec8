//! A DNS list after RFC 5782: `REVERSED-ADDRESS.ZONE`, `DOMAIN.ZONE` and `HASH.ZONE`.
//!
//! A reply repeats its question byte for byte and adds records that were encoded beforehand, so
//! neither direction allocates.

mod query;
mod response;
mod subject;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::Name;
use hickory_proto::rr::rdata::SOA;
use hickory_proto::serialize::binary::{BinEncodable, BinEncoder, NameEncoding};

use super::{Decoded, Malformed};
use crate::entry::Listing;

pub use query::Query;
pub use response::Transport;
pub use subject::{NameBuffer, Subject, is_above_addresses};

/// The longest query, and the EDNS size that is advertised. It fits the longest name with EDNS
/// options and padding.
pub const MAX_QUERY_BYTES: usize = 1232;

/// What is to be said about a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    Listed(&'a [Listing]),
    /// The zone's own name.
    Apex,
    /// Not listed, though names below it may be. NXDOMAIN would deny those too (RFC 8020).
    NoData,
    NoSuchName,
    Error(ResponseCode),
}

impl Answer<'_> {
    pub const FAILED: Self = Self::Error(ResponseCode::ServFail);
    pub const REFUSED: Self = Self::Error(ResponseCode::Refused);
}

/// Names and record data in wire format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    name: Vec<u8>,
    ttl: u32,
    soa: Vec<u8>,
    soa_ttl: u32,
    miss_ttl: u32,
    name_servers: Vec<Vec<u8>>,
    name_servers_ttl: u32,
}

impl Zone {
    /// Each kind of record comes with its TTL. `ttl` is for listings that have none.
    pub fn new(name: &Name, ttl: u32, soa: (&SOA, u32), name_servers: (&[Name], u32)) -> Self {
        Self {
            name: uncompressed(name),
            ttl,
            soa: uncompressed(soa.0),
            soa_ttl: soa.1,
            miss_ttl: soa.0.minimum,
            name_servers: name_servers.0.iter().map(uncompressed).collect(),
            name_servers_ttl: name_servers.1,
        }
    }
}

fn uncompressed(item: &impl BinEncodable) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = BinEncoder::new(&mut bytes);
    encoder.set_name_encoding(NameEncoding::Uncompressed);
    item.emit(&mut encoder).expect("a name is checked when it is made");
    bytes
}

/// The first message of a TCP stream, where each has its length before it.
pub fn decode_frame(input: &[u8]) -> Decoded<&[u8]> {
    let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
    let length = usize::from(u16::from_be_bytes(*length));
    if length > MAX_QUERY_BYTES {
        return Err(Malformed::TooLong(MAX_QUERY_BYTES));
    }
    Ok(rest.get(..length).map(|message| (message, 2 + length)))
}

#[cfg(test)]
mod tests;
