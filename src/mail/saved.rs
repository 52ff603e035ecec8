//! The facts of a message that has been delivered and saved.

use std::io::{self, BufRead, BufReader, Read};

use data_encoding::BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::builder::{MailBuilder, Selection};
use super::{BodyHasher, BodyHashes, Client, Headers, UNKNOWN_HOST};
use crate::address::Address;
use crate::entry::Field;
use crate::extract::{Hop, Link, LinkLimit, LinkScanner, edge_hop};
use crate::text::{decoded, lossy};
use crate::verdict::Origin;

/// The headers in which delivery agents record the envelope. The topmost is our own server's.
const SENDER_HEADERS: [&str; 2] = ["Return-Path", "X-Envelope-From"];
const RECIPIENT_HEADERS: [&str; 3] = ["X-Original-To", "Envelope-To", "Delivered-To"];
const MAX_HEADER_BYTES: u64 = 16 << 20;

/// All of a saved mail that can bear on a verdict, which is small enough to send to the daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    /// The header, with an mbox's `From ` line if it has one. Its lines end in LF.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    header: Vec<u8>,
    /// The links, or `None` if the body is missing or was not read.
    links: Option<Result<Vec<Link>, LinkLimit>>,
    /// The body's hashes for DKIM, or `None` if the body is missing or was not read.
    pub body_hashes: Option<BodyHashes>,
}

impl Excerpt {
    /// Reads a saved mail. It reads past the header only if `wants_body`, and then without keeping
    /// the body.
    pub fn read(input: impl Read, wants_body: bool) -> io::Result<Self> {
        let mut input = BufReader::new(decoded(input));
        let mut header = read_header(&mut input)?;
        // Where lines end in CR alone, the body has come along.
        let end = memchr::memmem::find(&header, b"\n\n").map_or(header.len(), |at| at + 1);
        let body_start = header.split_off(end);
        let mut excerpt = Self { header, links: None, body_hashes: None };
        let mut body = body_start.trim_ascii_start().chain(input);
        if wants_body && !body.fill_buf()?.is_empty() {
            let (mut scanner, mut hasher) = (LinkScanner::default(), BodyHasher::default());
            excerpt.headers().iter().for_each(|(name, value)| scanner.header(name, value));
            while let chunk @ [_, ..] = body.fill_buf()? {
                let length = chunk.len();
                scanner.body(chunk);
                hasher.write(chunk);
                body.consume(length);
            }
            excerpt.links = Some(scanner.finish());
            excerpt.body_hashes = Some(hasher.finish());
        }
        Ok(excerpt)
    }

    /// The excerpt's approximate size in memory.
    pub fn bytes(&self) -> usize {
        let links = self.links.iter().flatten().flatten().map(|link| match link {
            Link::Host(text) | Link::Mailto(text) => size_of::<Link>() + text.len(),
            Link::Ip(_) => size_of::<Link>(),
        });
        self.header.len() + links.sum::<usize>()
    }

    pub fn has_body(&self) -> bool {
        self.links.is_some()
    }

    /// What follows `From ` in an mbox's first line, and the header after that line.
    fn split_separator(&self) -> (&[u8], &[u8]) {
        let raw = self.header.trim_ascii_start();
        match raw.strip_prefix(b"From ").filter(|rest| !rest.trim_ascii_start().starts_with(b":")) {
            Some(rest) => {
                rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1))
            }
            None => (&[], raw),
        }
    }

    pub fn headers(&self) -> Headers<'_> {
        Headers::parse(self.split_separator().1)
    }

    /// Whether this is a binary file, such as a mail store's index, which may hold copies of headers.
    pub fn is_binary(&self) -> bool {
        self.header.iter().take_while(|&&byte| byte != b':').any(|&byte| byte == 0)
    }
}

/// Reads up to the first empty line, and turns all line ends into LF.
fn read_header(input: impl BufRead) -> io::Result<Vec<u8>> {
    let (mut header, mut input) = (Vec::new(), input.take(MAX_HEADER_BYTES));
    for line in input.by_ref().split(b'\n') {
        let mut line = line?;
        while line.pop_if(|last| *last == b'\r').is_some() {}
        if !line.is_empty() {
            header.extend(line.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }));
            header.push(b'\n');
        } else if !header.is_empty() {
            break;
        }
    }
    if input.limit() == 0 {
        return Err(io::Error::other("its header is longer than 16 MiB; is it a saved mail?"));
    }
    Ok(header)
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64.decode(String::deserialize(deserializer)?.as_bytes()).map_err(serde::de::Error::custom)
}

/// A saved mail as the engine needs it, with the envelope and client that its headers record.
pub struct SavedMail {
    /// The mail's facts, including the envelope sender if that was recorded.
    pub message: MailBuilder,
    pub recipient: Option<Address<'static>>,
    /// Where the mail came into the site.
    pub hop: Option<Hop>,
}

impl SavedMail {
    /// Extracts the envelope, the client and the selected facts. Returns `None` for a file that is
    /// no mail, such as the indexes that mail stores keep beside their messages.
    pub fn parse(
        excerpt: &Excerpt,
        selection: &Selection,
        is_relay: impl Fn(std::net::IpAddr) -> bool,
    ) -> Option<Self> {
        if excerpt.is_binary() {
            return None;
        }
        let headers = excerpt.headers();
        let first_of = |names: &[&str]| names.iter().find_map(|name| headers.first(name));
        let address = |value: &[u8]| Address::parse(lossy(value).trim()).into_owned();
        let mut separator = excerpt.split_separator().0.split(u8::is_ascii_whitespace);
        let in_separator = separator.next().filter(|word| word.contains(&b'@'));

        let mut message = MailBuilder::default();
        if let Some(envelope) = first_of(&SENDER_HEADERS).or(in_separator) {
            message.add_sender(address(envelope), Origin::Envelope);
        }
        headers.iter().for_each(|(name, value)| message.add_header(name, value, selection));
        if let Some(links) =
            excerpt.links.clone().filter(|_| selection.fields.contains(Field::Link))
        {
            message.add_links(links);
        }
        let has_text = message.count_of(Field::Sender) + message.count_of(Field::Subject) > 0;
        (has_text || headers.has(&["From", "Received"])).then(|| Self {
            message,
            recipient: first_of(&RECIPIENT_HEADERS).map(address),
            hop: edge_hop(headers.raw(&["Received"]), is_relay),
        })
    }

    /// The recorded client, with what the user has `given` in its place.
    pub fn client<'a>(&'a self, given: Client<'a>) -> Client<'a> {
        let Some(hop) = &self.hop else { return given };
        let helo = given.helo.or(hop.helo.as_deref());
        if given.address.is_some_and(|address| address.to_canonical() != hop.address) {
            // The recorded names and login belong to another address, so they are left out.
            return Client { helo, ..given };
        }
        let name = hop.name.as_deref().or(hop.is_nameless.then_some(UNKNOWN_HOST));
        Client {
            address: Some(hop.address),
            name: given.name.or(name),
            reverse_name: hop.reverse_name.as_deref().filter(|_| given.name.is_none()),
            helo,
            is_authenticated: hop.is_authenticated,
        }
    }
}
