//! What the mail server sends.

use std::net::SocketAddr;

use super::Options;
use crate::protocol::{Decoded, Malformed, ip_address, split_at_byte};
use crate::scan::ByteSet;

/// The longest payload of a packet. It is the most that libmilter can be set to.
pub const MAX_PACKET_BYTES: usize = 1 << 20;

const NUL: ByteSet = ByteSet::of(&[0..=0]);
const NOT_A_PACKET: Malformed = Malformed::Expected("a milter packet");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Negotiate(Options),
    Macros(Macros<'a>),
    /// The SMTP client. Its name is its address in brackets unless it is confirmed.
    Connect {
        name: &'a [u8],
        address: Option<SocketAddr>,
    },
    Helo(&'a [u8]),
    /// The sender as the client typed it.
    Mail(&'a [u8]),
    Recipient(&'a [u8]),
    Data,
    Header {
        name: &'a [u8],
        value: &'a [u8],
    },
    EndOfHeaders,
    Body(&'a [u8]),
    /// The end of the message, with the last chunk of the body if there is one.
    EndOfMessage(&'a [u8]),
    UnknownCommand,
    Abort,
    Quit,
    /// The SMTP client has gone, and the socket will serve another.
    NextClient,
}

/// Values that the mail server sends ahead of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Macros<'a> {
    stage: u8,
    pairs: &'a [u8],
}

impl<'a> Macros<'a> {
    pub fn are_for_mail(self) -> bool {
        self.stage == b'M'
    }

    /// Each name, without its braces, and its value.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut strings = NUL.pieces(self.pairs).map(|string| &self.pairs[string]);
        std::iter::from_fn(move || {
            let (name, value) = (strings.next()?, strings.next()?);
            let bare = name.strip_prefix(b"{").and_then(|name| name.strip_suffix(b"}"));
            Some((bare.unwrap_or(name), value))
        })
    }
}

#[inline]
pub fn decode(input: &[u8]) -> Decoded<Event<'_>> {
    let Some((&[a, b, c, d, letter], rest)) = input.split_first_chunk() else {
        return Ok(None);
    };
    let length = (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(1).ok_or(NOT_A_PACKET)?;
    if !matches!(letter, b'A'..=b'E' | b'H' | b'K'..=b'O' | b'Q' | b'R' | b'T' | b'U') {
        return Err(NOT_A_PACKET);
    }
    if length > MAX_PACKET_BYTES {
        return Err(Malformed::TooLong(MAX_PACKET_BYTES));
    }
    let Some(payload) = rest.get(..length) else {
        return Ok(None);
    };
    Ok(Some((event(letter, payload).ok_or(NOT_A_PACKET)?, 5 + length)))
}

fn event(letter: u8, payload: &[u8]) -> Option<Event<'_>> {
    let string = || Some(split_at_byte(payload, 0)?.0);
    Some(match letter {
        b'O' => Event::Negotiate(Options::read(payload)?),
        b'D' => {
            let (&stage, pairs) = payload.split_first()?;
            Event::Macros(Macros { stage, pairs })
        }
        b'C' => Event::Connect { name: string().unwrap_or_default(), address: client(payload) },
        b'H' => Event::Helo(string()?),
        b'M' => Event::Mail(string()?),
        b'R' => Event::Recipient(string()?),
        b'T' => Event::Data,
        b'L' => {
            // The value runs to the last NUL, so that one inside it hides nothing.
            let (name, value) = split_at_byte(payload, 0)?;
            Event::Header { name, value: value.strip_suffix(b"\0")? }
        }
        b'N' => Event::EndOfHeaders,
        b'B' => Event::Body(payload),
        b'E' => Event::EndOfMessage(payload),
        b'U' => Event::UnknownCommand,
        b'A' => Event::Abort,
        b'Q' => Event::Quit,
        b'K' => Event::NextClient,
        _ => return None,
    })
}

fn client(payload: &[u8]) -> Option<SocketAddr> {
    let (_host, rest) = split_at_byte(payload, 0)?;
    let (&[b'4' | b'6', high, low], rest) = rest.split_first_chunk()? else {
        return None;
    };
    let address = ip_address(split_at_byte(rest, 0)?.0)?;
    Some(SocketAddr::new(address, u16::from_be_bytes([high, low])))
}
