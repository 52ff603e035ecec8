//! A DNS list after RFC 5782: `DOMAIN.ZONE`, `HASH.ZONE` and `HASH._email.ZONE`.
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
use crate::action::Action;

pub use query::Query;
pub use response::Transport;
pub use subject::{NameBuffer, Subject};

/// The longest name with EDNS options and padding fits. It is also the size that we advertise.
pub const MAX_QUERY_BYTES: usize = 1232;

/// What is to be said about a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// An empty text leaves the words to bloomgate.
    Listed {
        action: Action,
        text: &'a str,
    },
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
    name_servers: Vec<Vec<u8>>,
}

impl Zone {
    /// `ttl` holds for misses too. There is no zone without a name server.
    pub fn new(name: &Name, name_servers: &[Name], contact: Name, ttl: u32) -> Option<Self> {
        // The zone is never transferred, so nobody acts on the serial number and the timers.
        let soa = SOA::new(name_servers.first()?.clone(), contact, 1, 3600, 600, 86400, ttl);
        Some(Self {
            name: uncompressed(name),
            ttl,
            soa: uncompressed(&soa),
            name_servers: name_servers.iter().map(uncompressed).collect(),
        })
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
