//! Wire formats, without sockets.
//!
//! A decoder is given the bytes that have arrived so far and returns the first request in them,
//! borrowed, with its length. It checks its limit before the request is complete, so a caller
//! never holds much more than that limit.

pub mod access;
pub mod dns;
pub mod milter;
pub mod opensmtpd;
pub mod policy;
pub mod socketmap;
pub mod tcp_table;

/// A request and the number of bytes it took, or `None` if more must arrive first.
pub type Decoded<T> = Result<Option<(T, usize)>, Malformed>;

/// Input after which the start of the next request cannot be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a request is longer than the limit of {0} bytes")]
    TooLong(usize),
    #[error("expected {0}; check that the client speaks this socket's protocol")]
    Expected(&'static str),
}

/// The first line, without its line end.
pub fn decode_line(input: &[u8], max_bytes: usize) -> Decoded<&[u8]> {
    match memchr::memchr(b'\n', &input[..input.len().min(max_bytes)]) {
        Some(end) => Ok(Some((without_return(&input[..end]), end + 1))),
        None if input.len() >= max_bytes => Err(Malformed::TooLong(max_bytes)),
        None => Ok(None),
    }
}

fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn split_at_byte(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(separator, text)?;
    Some((&text[..at], &text[at + 1..]))
}

/// Reads a client address as mail servers write it, where IPv6 may have the prefix `IPv6:`.
pub fn ip_address(text: &[u8]) -> Option<std::net::IpAddr> {
    crate::address::parse_peer_ip(str::from_utf8(text).ok()?)
}

#[cfg(test)]
mod tests;
