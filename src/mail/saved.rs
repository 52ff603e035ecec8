//! The facts of a message that has been delivered and saved.

use std::io::{self, BufRead, BufReader, Read};

use mail_parser::MessageParser;

use super::message::{Message, Selection};
use crate::address::Address;
use crate::text::{decoded, lossy};
use crate::verdict::Origin;

/// Where delivery agents record the envelope. The topmost is the one that our own server added.
const SENDER_HEADERS: [&str; 2] = ["Return-Path", "X-Envelope-From"];
const RECIPIENT_HEADERS: [&str; 3] = ["X-Original-To", "Envelope-To", "Delivered-To"];
const MAX_HEADER_BYTES: u64 = 16 << 20;

pub struct SavedMessage {
    /// With the envelope sender, if that was recorded.
    pub message: Message,
    pub recipient: Option<Address<'static>>,
}

impl SavedMessage {
    /// The text up to the first empty line, so that no body is read or sent anywhere.
    pub fn read_headers(input: impl Read) -> io::Result<String> {
        let mut headers = String::new();
        let mut input = BufReader::new(decoded(input)).take(MAX_HEADER_BYTES);
        for line in input.by_ref().split(b'\n') {
            match lossy(&line?).trim_end_matches('\r') {
                "" if headers.is_empty() => {}
                "" => break,
                line => headers.extend([&line.replace('\r', "\n"), "\n"]),
            }
        }
        if input.limit() == 0 {
            return Err(io::Error::other("its header is longer than 16 MiB; is it a saved mail?"));
        }
        Ok(headers)
    }

    /// Reads the envelope and the selected facts. The body may be missing.
    pub fn parse(raw: &[u8], selection: &Selection) -> Self {
        let raw = raw.trim_ascii_start();
        let (separator, raw) = match raw
            .strip_prefix(b"From ")
            .filter(|rest| !rest.trim_ascii_start().starts_with(b":"))
        {
            Some(rest) => {
                rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1))
            }
            None => (&[][..], raw),
        };
        let parsed = MessageParser::new().default_header_raw().parse_headers(raw);
        let headers = || {
            let all = parsed.iter().flat_map(|message| message.headers());
            all.filter_map(|header| {
                Some((
                    header.name(),
                    raw.get(header.offset_start as usize..header.offset_end as usize)?,
                ))
            })
        };
        let first_of = |names: &[&str]| {
            names.iter().find_map(|wanted| {
                Some(headers().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?.1)
            })
        };
        let address = |value: &[u8]| Address::parse(lossy(value).trim()).into_owned();
        let in_separator =
            separator.split(u8::is_ascii_whitespace).next().filter(|word| word.contains(&b'@'));
        let mut message = Message::default();
        if let Some(envelope) = first_of(&SENDER_HEADERS).or(in_separator) {
            message.add_sender(address(envelope), Origin::Envelope);
        }
        headers().for_each(|(name, value)| message.add_header(name.as_bytes(), value, selection));
        Self { message, recipient: first_of(&RECIPIENT_HEADERS).map(address) }
    }
}
