//! The addresses of a message that has been delivered and saved.

use std::io::{self, BufRead, BufReader, Read};

use mail_parser::MessageParser;

use super::Sender;
use crate::address::{Address, header_addresses};
use crate::text::{decoded, lossy};
use crate::verdict::Origin;

/// Where delivery agents record the envelope. The topmost is the one that our own server added.
const SENDER_HEADERS: [&str; 2] = ["Return-Path", "X-Envelope-From"];
const RECIPIENT_HEADERS: [&str; 3] = ["X-Original-To", "Envelope-To", "Delivered-To"];
const MAX_HEADER_BYTES: u64 = 16 << 20;

#[derive(Debug, Default)]
pub struct SavedMessage {
    /// The envelope sender first, if it was recorded.
    pub senders: Vec<Sender<'static>>,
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

    /// Reads the envelope and the headers for which `is_wanted` holds. The body may be missing.
    pub fn parse(raw: &[u8], is_wanted: impl Fn(&str) -> bool) -> Self {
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
        let message = MessageParser::new().default_header_raw().parse_headers(raw);
        let headers = || {
            let all = message.iter().flat_map(|message| message.headers());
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
        let envelope =
            first_of(&SENDER_HEADERS).or(in_separator).map(address).map(Sender::envelope);
        let in_headers = headers().filter(|(name, _)| is_wanted(name)).flat_map(|(name, value)| {
            let sender = |text: String| Sender {
                address: Address::parse(&text).into_owned(),
                origin: Origin::Header(name.into()),
            };
            header_addresses(value).into_iter().map(sender)
        });
        Self {
            senders: envelope.into_iter().chain(in_headers).collect(),
            recipient: first_of(&RECIPIENT_HEADERS).map(address),
        }
    }
}
