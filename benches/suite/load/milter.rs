//! A milter client that behaves as Postfix does: it obeys the agreed flags, sends macros even
//! for skipped stages, and writes only when it needs a reply. Each message has its own connection.

use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::client::{Client, Envelope, block_on};
use super::connection::Connection;
use crate::lists::{Field, List, Query, Shape};
use crate::protocol::Protocol;
use crate::server::Server;

const OFFER: &[u8] = b"\0\0\0\x0dO\0\0\0\x06\0\0\x01\xff\0\x1f\xff\xff";
const ABORT_AND_QUIT: &[u8] = b"\0\0\0\x01A\0\0\0\x01Q";
const LEADING_SPACE: u32 = 0x10_0000;
const BODY_CHUNK_BYTES: usize = 65_535;
/// In a packet, these bytes stand for the query's value and its recipient.
const VALUE: &str = "\x01";
const RECIPIENT: &str = "\x02";

/// The macros that Postfix sends unless the filter asks for others, by stage number.
const DEFAULT_MACROS: [&str; 7] = [
    "j {daemon_name} {daemon_addr} v _",
    "{tls_version} {cipher} {cipher_bits} {cert_subject} {cert_issuer}",
    "i {auth_type} {auth_authen} {auth_author} {mail_addr} {mail_host} {mail_mailer}",
    "i {rcpt_addr} {rcpt_host} {rcpt_mailer}",
    "i",
    "i",
    "i",
];
/// The headers of every generated message, apart from From, To and Subject.
const HEADERS: [&str; 7] = [
    "Received\0from app.client.test (app.client.test [192.0.2.8])\n\tby out.client.test with ESMTPS id 9f2c41d7;\n\tMon, 5 Oct 2026 09:14:03 +0000\0",
    "DKIM-Signature\0v=1; a=ed25519-sha256; c=relaxed/relaxed; d=client.test; s=mail;\n\th=from:to:subject:date:message-id; bh=Zm9yIHRoZSBiZW5jaG1hcmsgb25seSwgbm8gaGFzaA==;\n\tb=dGhpcyBpcyBub3QgYSBzaWduYXR1cmUsIGl0IG9ubHkgaGFzIHRoZSBsZW5ndGggb2Ygb25lLi4uLi4uLg==\0",
    "Date\0Mon, 5 Oct 2026 09:14:02 +0000\0",
    "Message-ID\0<20261005091402.7731@client.test>\0",
    "MIME-Version\x001.0\0",
    "Content-Type\0text/plain; charset=utf-8\0",
    "List-Unsubscribe\0<https://client.test/leave/7731>\0",
];

/// A kind of event: its letter, its macros, and the flags that drop it and its reply.
struct Stage(u8, usize, u32, u32);

const CONNECT: Stage = Stage(b'C', 0, 0x1, 0x1000);
const HELO: Stage = Stage(b'H', 1, 0x2, 0x2000);
const MAIL: Stage = Stage(b'M', 2, 0x4, 0x4000);
const RCPT: Stage = Stage(b'R', 3, 0x8, 0x8000);
const DATA: Stage = Stage(b'T', 4, 0x200, 0x10000);
const HEADER: Stage = Stage(b'L', 6, 0x20, 0x80);
const END_OF_HEADERS: Stage = Stage(b'N', 6, 0x40, 0x40000);
const BODY: Stage = Stage(b'B', 5, 0x10, 0x80000);
const END: Stage = Stage(b'E', 5, 0, 0);

/// A given message, and the client that brings it.
pub struct Content {
    pub client: String,
    pub is_client_listed: bool,
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
    pub body: Vec<u8>,
}

struct Packet {
    letter: u8,
    payload: Vec<u8>,
    /// The places in the payload that hold [`VALUE`] or [`RECIPIENT`].
    gaps: Vec<usize>,
    wants_reply: bool,
}

impl Packet {
    fn write(&self, query: &Query, out: &mut Vec<u8>) {
        let (start, mut written) = (out.len(), 0);
        out.extend([0, 0, 0, 0, self.letter]);
        for &gap in &self.gaps {
            let is_value = self.payload[gap..].starts_with(VALUE.as_bytes());
            out.extend_from_slice(&self.payload[written..gap]);
            out.extend_from_slice(
                if is_value { &query.value } else { &query.recipient }.as_bytes(),
            );
            written = gap + 1;
        }
        out.extend_from_slice(&self.payload[written..]);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}

/// The packets of one message, as far as the filter has agreed to get them.
struct Script<'a> {
    flags: u32,
    macros: [&'a str; 7],
    envelope: Envelope<'a>,
    packets: Vec<Packet>,
}

impl<'a> Script<'a> {
    /// Reads the filter's reply to [`OFFER`].
    fn new(agreement: &'a [u8], envelope: Envelope<'a>) -> Option<Self> {
        let (flags, mut lists) = agreement.get(13..)?.split_first_chunk()?;
        let mut macros = DEFAULT_MACROS;
        while let Some((stage, rest)) = lists.split_first_chunk() {
            let end = memchr::memchr(0, rest)?;
            *macros.get_mut(u32::from_be_bytes(*stage) as usize)? =
                str::from_utf8(&rest[..end]).ok()?;
            lists = &rest[end + 1..];
        }
        Some(Self { flags: u32::from_be_bytes(*flags), macros, envelope, packets: Vec::new() })
    }

    fn macro_value(&self, name: &str, stage: usize) -> Option<String> {
        let Envelope { sender, address, host, .. } = self.envelope;
        let value = match name {
            // Postfix has no queue id before the first recipient is accepted.
            "i" if stage > RCPT.1 => "4Xk2Lq0Zb7z9sWd",
            "j" | "{daemon_name}" => "mx.rcpt.test",
            "v" => "Postfix 3.7.11",
            "_" => &format!("{host} [{address}]"),
            "{daemon_addr}" => "192.0.2.25",
            "{daemon_port}" => "25",
            "{client_addr}" => address,
            "{client_name}" | "{client_ptr}" => host,
            "{mail_addr}" => sender,
            "{mail_host}" => "client.test",
            "{mail_mailer}" => "smtp",
            "{rcpt_addr}" => RECIPIENT,
            "{rcpt_host}" => "rcpt.test",
            "{rcpt_mailer}" => "relay",
            _ => return None,
        };
        Some(format!("{name}\0{value}\0"))
    }

    /// Adds an event and its macros. The payload is sent as it is, apart from its `gaps`.
    fn add_bytes(&mut self, event: Stage, payload: Vec<u8>, gaps: Vec<usize>) {
        let Stage(letter, stage, dropped, silent) = event;
        let mut macros = char::from(letter).to_string();
        macros.extend(self.macros[stage].split(' ').filter_map(|it| self.macro_value(it, stage)));
        let macros = Packet {
            letter: b'D',
            gaps: gaps_in(&macros),
            payload: macros.into(),
            wants_reply: false,
        };
        self.packets.push(macros);
        if self.flags & dropped == 0 {
            self.packets.push(Packet {
                letter,
                payload,
                gaps,
                wants_reply: self.flags & silent == 0,
            });
        }
    }

    fn add(&mut self, event: Stage, payload: &str) {
        self.add_bytes(event, payload.into(), gaps_in(payload));
    }

    fn add_envelope(&mut self, shape: Shape) {
        let Envelope { sender, address, host, helo } = self.envelope;
        let (family, prefix) = if shape == Shape::Ipv6Networks { (6, "IPv6:") } else { (4, "") };
        // `pp` is the client's port, 28784, in two bytes.
        self.add(CONNECT, &format!("{host}\0{family}pp{prefix}{address}\0"));
        self.add(HELO, &format!("{helo}\0"));
        self.add(MAIL, &format!("<{sender}>\0SIZE=2048\0"));
        self.add(RCPT, &format!("<{RECIPIENT}>\0"));
        self.add(DATA, "");
    }

    /// What stands before a header's value: the blank after the colon, if the filter asks for it.
    fn blank(&self) -> &'static str {
        if self.flags & LEADING_SPACE == 0 { "" } else { " " }
    }

    fn add_header(&mut self, payload: &str) {
        self.add(HEADER, &payload.replacen('\0', &format!("\0{}", self.blank()), 1));
    }

    /// Adds 60 kB of headers.
    fn add_big_headers(&mut self) {
        HEADERS[..2].iter().cycle().take(200).for_each(|header| self.add_header(header));
        let members: Vec<_> = (0..500).map(|n| format!("Member {n} <m{n}@client.test>")).collect();
        self.add_header(&format!("Cc\0{}\0", members.join(",\n ")));
    }

    /// Adds a short message that has the query's value in this field.
    fn add_generated(&mut self, field: Field) {
        let or = |own, unlisted| if field == own { VALUE } else { unlisted };
        let (name, from) =
            (or(Field::Name, "Customer Service"), Envelope::with(field, VALUE).sender);
        HEADERS[..2].iter().for_each(|header| self.add_header(header));
        self.add_header(&format!("From\0\"{name}\" <{from}>\0"));
        self.add_header(&format!("To\0<{RECIPIENT}>\0"));
        self.add_header(&format!("Subject\0{}\0", or(Field::Subject, "Your order has been sent")));
        HEADERS[2..].iter().for_each(|header| self.add_header(header));
        if field == Field::Header {
            self.add(HEADER, &format!("{VALUE}\0"));
        }
        self.add(END_OF_HEADERS, "");
        self.add(
            BODY,
            &format!("Follow your parcel at https://{}/parcel\r\n", or(Field::Link, "client.test")),
        );
    }

    fn add_content(&mut self, content: &Content) {
        for (name, value) in &content.headers {
            let payload = [name, &b"\0"[..], self.blank().as_bytes(), value, b"\0"].concat();
            self.add_bytes(HEADER, payload, Vec::new());
        }
        self.add(END_OF_HEADERS, "");
        for chunk in content.body.chunks(BODY_CHUNK_BYTES) {
            self.add_bytes(BODY, chunk.into(), Vec::new());
        }
    }
}

fn gaps_in(payload: &str) -> Vec<usize> {
    memchr::memchr2_iter(VALUE.as_bytes()[0], RECIPIENT.as_bytes()[0], payload.as_bytes()).collect()
}

/// The packets that bring `content`, or else a generated message, from this client.
fn packets(agreement: &[u8], client: &Client, content: Option<&Content>) -> Option<Vec<Packet>> {
    let (shape, has_big_headers) =
        (client.queries.list.shape, client.protocol == Protocol::MilterBigHeaders);
    let mut envelope =
        Envelope::with(shape.field(), if has_big_headers { "b@client.test" } else { VALUE });
    envelope.address = content.map_or(envelope.address, |content| &content.client);
    let mut script = Script::new(agreement, envelope)?;
    script.add_envelope(shape);
    if has_big_headers {
        script.add_big_headers();
    }
    match content {
        Some(content) => script.add_content(content),
        None => script.add_generated(shape.field()),
    }
    script.add(END, "");
    Some(script.packets)
}

pub fn packet_length(bytes: &[u8]) -> Option<usize> {
    Some(4 + u32::from_be_bytes(*bytes.first_chunk()?) as usize)
}

/// Sends one kind of message again and again. Its packets are made at the first negotiation.
#[derive(Default)]
struct Session {
    packets: Vec<Packet>,
    out: Vec<u8>,
}

impl Session {
    /// Sends the message, and tells whether it is refused. `note` sees each reply, with the letter that it answers.
    async fn send(
        &mut self,
        client: &Client,
        query: &Query,
        content: Option<&Content>,
        mut note: impl FnMut(u8, &[u8]),
    ) -> Result<bool> {
        let mut connection = Connection::connect(&client.socket)?;
        self.out.extend_from_slice(OFFER);
        connection.send(&mut self.out).await?;
        let agreement = connection.receive(packet_length).await?;
        note(b'O', agreement);
        if self.packets.is_empty() {
            self.packets = packets(agreement, client, content).context("bad negotiation")?;
        }
        let mut is_blocked = false;
        for packet in &self.packets {
            packet.write(query, &mut self.out);
            if !packet.wants_reply {
                continue;
            }
            connection.send(&mut self.out).await?;
            let reply = connection.receive(packet_length).await?;
            note(packet.letter, reply);
            match &reply[4..] {
                // A floor gets the same packets as bloomgate, which refuses here.
                [b'c'] if client.asks_floor && query.is_listed && packet.letter == RCPT.0 => {}
                [b'c' | b's'] => continue,
                [b'a'] => {}
                [b'r'] | [b'y', b'5', ..] => is_blocked = true,
                other => bail!("unexpected reply {}", other.escape_ascii()),
            }
            break;
        }
        self.out.extend_from_slice(ABORT_AND_QUIT);
        connection.send(&mut self.out).await?;
        Ok(is_blocked)
    }
}

pub(super) async fn run(client: &mut Client) -> Result<()> {
    let (mut session, mut query) = (Session::default(), Query::default());
    loop {
        client.next_query(&mut query);
        if client.queries.list.shape.field() == Field::Header {
            query.value = query.value.replacen(':', "\0", 1);
        }
        let asked_at = Instant::now();
        let is_blocked = session.send(client, &query, None, |_, _| {}).await?;
        client.check(&query, is_blocked)?;
        if client.is_done(asked_at) {
            return Ok(());
        }
    }
}

/// Sends the messages one after another, and tells which are refused.
pub fn send_each(server: &Server, mails: &[Content]) -> Result<Vec<bool>> {
    let (client, mut query) = (unlisted_client(server), Query::default());
    block_on(async {
        let mut refused = Vec::new();
        for mail in mails {
            client.next_query(&mut query);
            refused.push(Session::default().send(&client, &query, Some(mail), |_, _| {}).await?);
        }
        Ok(refused)
    })
}

/// Sends a message that must pass until `is_enough`, and tells how often that was.
pub fn send_until(server: &Server, mail: &Content, is_enough: impl Fn() -> bool) -> Result<u64> {
    let (mut client, mut query) = (unlisted_client(server), Query::default());
    let mut session = Session::default();
    block_on(async {
        while !is_enough() {
            client.next_query(&mut query);
            let is_blocked = session.send(&client, &query, Some(mail), |_, _| {}).await?;
            client.check(&query, is_blocked)?;
        }
        Ok(client.answers)
    })
}

/// A client whose envelope senders no list holds.
fn unlisted_client(server: &Server) -> Client {
    let list = List { shape: Shape::Domains, first: 0, entries: 1 };
    Client::new(server, Protocol::Milter, list.queries_with(0), Default::default())
}

/// What the server replies to a clean message: each packet behind the letter that it answers.
pub fn record_replies(server: &Server, list: List) -> Result<Vec<Vec<u8>>> {
    let mut query = Query::default();
    let client = Client::new(server, Protocol::Milter, list.queries_with(0), Default::default());
    client.next_query(&mut query);
    let mut replies = Vec::new();
    let note = |letter, reply: &[u8]| replies.push([&[letter], reply].concat());
    block_on(Session::default().send(&client, &query, None, note))?;
    Ok(replies)
}
