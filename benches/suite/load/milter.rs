//! A milter client that behaves as Postfix does: it obeys the agreed flags, sends macros even
//! for skipped stages, and writes only when it needs a reply. Each message has its own connection.

use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::client::{Client, block_on};
use super::connection::Connection;
use crate::lists::{List, Query, Shape};
use crate::protocol::Protocol;
use crate::server::Server;

const OFFER: &[u8] = b"\0\0\0\x0dO\0\0\0\x06\0\0\x01\xff\0\x1f\xff\xff";
const ABORT_AND_QUIT: &[u8] = b"\0\0\0\x01A\0\0\0\x01Q";
const CLIENT: &str = "192.0.2.7";
const BODY_CHUNK_BYTES: usize = 65_535;
const SENDER: &str = "$sender";
const RECIPIENT: &str = "$recipient";

/// Postfix's own lists, by the stage numbers of the protocol.
const DEFAULT_MACROS: [&str; 7] = [
    "j {daemon_name} {daemon_addr} v _",
    "{tls_version} {cipher} {cipher_bits} {cert_subject} {cert_issuer}",
    "i {auth_type} {auth_authen} {auth_author} {mail_addr} {mail_host} {mail_mailer}",
    "i {rcpt_addr} {rcpt_host} {rcpt_mailer}",
    "i",
    "i",
    "i",
];
const MACRO_VALUES: [(&str, &str); 16] = [
    ("i", "4Xk2Lq0Zb7z9sWd"),
    ("j", "mx.rcpt.test"),
    ("v", "Postfix 3.7.11"),
    ("_", "out.client.test [192.0.2.7]"),
    ("{daemon_name}", "mx.rcpt.test"),
    ("{daemon_addr}", "192.0.2.25"),
    ("{daemon_port}", "25"),
    ("{client_addr}", "192.0.2.7"),
    ("{client_name}", "out.client.test"),
    ("{client_ptr}", "out.client.test"),
    ("{mail_addr}", SENDER),
    ("{mail_host}", "client.test"),
    ("{mail_mailer}", "smtp"),
    ("{rcpt_addr}", RECIPIENT),
    ("{rcpt_host}", "rcpt.test"),
    ("{rcpt_mailer}", "relay"),
];
const HEADERS: [&str; 10] = [
    "Received\0from app.client.test (app.client.test [192.0.2.8])\n\tby out.client.test with ESMTPS id 9f2c41d7;\n\tMon, 5 Oct 2026 09:14:03 +0000\0",
    "DKIM-Signature\0v=1; a=ed25519-sha256; c=relaxed/relaxed; d=client.test; s=mail;\n\th=from:to:subject:date:message-id; bh=Zm9yIHRoZSBiZW5jaG1hcmsgb25seSwgbm8gaGFzaA==;\n\tb=dGhpcyBpcyBub3QgYSBzaWduYXR1cmUsIGl0IG9ubHkgaGFzIHRoZSBsZW5ndGggb2Ygb25lLi4uLi4uLg==\0",
    "From\0\"Customer Service\" <$sender>\0",
    "To\0<$recipient>\0",
    "Subject\0Your order has been sent\0",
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

/// A real message, and the client that brings it.
pub struct Content {
    pub client: String,
    pub is_client_listed: bool,
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
    pub body: Vec<u8>,
}

/// A packet with, at most, one gap for an address.
struct Packet {
    letter: u8,
    before: Vec<u8>,
    gap: fn(&Query) -> &str,
    after: Vec<u8>,
    wants_reply: bool,
}

impl Packet {
    fn new(letter: u8, payload: &[u8], wants_reply: bool) -> Self {
        let around = |mark: &str| {
            let at = memchr::memmem::find(payload, mark.as_bytes()).filter(|_| letter != BODY.0)?;
            Some((&payload[..at], &payload[at + mark.len()..]))
        };
        let ((before, after), gap): (_, fn(&Query) -> &str) =
            match (around(SENDER), around(RECIPIENT)) {
                (Some(parts), _) => (parts, |query| &query.sender),
                (_, Some(parts)) => (parts, |query| &query.recipient),
                _ => ((payload, &[][..]), |_| ""),
            };
        Self { letter, before: before.into(), gap, after: after.into(), wants_reply }
    }

    fn write(&self, query: &Query, out: &mut Vec<u8>) {
        let parts = [&self.before, (self.gap)(query).as_bytes(), &self.after];
        let length = 1 + parts.iter().map(|part| part.len() as u32).sum::<u32>();
        out.extend(length.to_be_bytes());
        out.push(self.letter);
        parts.iter().for_each(|part| out.extend_from_slice(part));
    }
}

/// The packets of one message, for a filter that negotiated with `agreement`.
fn script(agreement: &[u8], protocol: Protocol, content: Option<&Content>) -> Option<Vec<Packet>> {
    let (flags, mut lists) = agreement.get(13..)?.split_first_chunk()?;
    let flags = u32::from_be_bytes(*flags);
    let mut macros = DEFAULT_MACROS;
    while let Some((stage, rest)) = lists.split_first_chunk() {
        let end = memchr::memchr(0, rest)?;
        *macros.get_mut(u32::from_be_bytes(*stage) as usize)? =
            str::from_utf8(&rest[..end]).ok()?;
        lists = &rest[end + 1..];
    }
    let is_big = protocol == Protocol::MilterBigHeaders;
    let mut packets = Vec::new();
    let client = content.map_or(CLIENT, |content| &content.client);
    let mut add = |Stage(letter, stage, dropped, silent), payload: &[u8]| {
        // Postfix has no queue id before the first recipient is accepted.
        let is_known = |name: &&str| *name != "i" || stage > RCPT.1;
        let mut pairs = char::from(letter).to_string();
        for name in macros[stage].split(' ').filter(is_known) {
            let value = MACRO_VALUES.iter().find(|(known, _)| *known == name);
            pairs.extend(value.iter().flat_map(|(name, value)| [name, "\0", value, "\0"]));
        }
        pairs = pairs.replace(CLIENT, client);
        if is_big && letter == MAIL.0 {
            pairs = pairs.replace(SENDER, "b@client.test");
        }
        packets.push(Packet::new(b'D', pairs.as_bytes(), false));
        if flags & dropped == 0 {
            packets.push(Packet::new(letter, payload, flags & silent == 0));
        }
    };
    add(CONNECT, format!("out.client.test\x004\x7f\x01{client}\0").as_bytes());
    add(HELO, b"out.client.test\0");
    add(
        MAIL,
        format!("<{}>\0SIZE=2048\0", if is_big { "b@client.test" } else { SENDER }).as_bytes(),
    );
    add(RCPT, b"<$recipient>\0");
    add(DATA, b"");
    if is_big {
        (0..100)
            .for_each(|_| HEADERS[..2].iter().for_each(|header| add(HEADER, header.as_bytes())));
        let crowd: Vec<_> = (0..500).map(|n| format!("Member {n} <m{n}@client.test>")).collect();
        add(HEADER, format!("Cc\0{}\0", crowd.join(",\n ")).as_bytes());
    }
    match content {
        Some(it) => it
            .headers
            .iter()
            .for_each(|(name, value)| add(HEADER, &[name, &b"\0"[..], value, b"\0"].concat())),
        None => HEADERS.iter().for_each(|header| add(HEADER, header.as_bytes())),
    }
    add(END_OF_HEADERS, b"");
    let body = content.map_or(&b"Your parcel is on its way.\r\n"[..], |content| &content.body);
    body.chunks(BODY_CHUNK_BYTES).for_each(|chunk| add(BODY, chunk));
    add(END, b"");
    Some(packets)
}

pub fn packet_length(bytes: &[u8]) -> Option<usize> {
    Some(4 + u32::from_be_bytes(*bytes.first_chunk()?) as usize)
}

#[derive(Default)]
struct Session {
    packets: Vec<Packet>,
    out: Vec<u8>,
}

impl Session {
    /// Whether the message is refused. `note` sees each reply, with the letter that it answers.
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
        if self.packets.is_empty() || content.is_some() {
            self.packets =
                script(agreement, client.protocol, content).context("bad negotiation")?;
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
        let asked_at = Instant::now();
        let is_blocked = session.send(client, &query, None, |_, _| {}).await?;
        client.check(&query, is_blocked)?;
        if client.is_done(asked_at) {
            return Ok(());
        }
    }
}

/// Sends the messages one after another from an unlisted sender, and tells which are refused.
pub fn send_each(server: &Server, mails: &[Content]) -> Result<Vec<bool>> {
    let list = List { shape: Shape::Domains, first: 0, entries: 1 };
    let client = Client::new(server, Protocol::Milter, list.queries_with(0), Default::default());
    let mut session = Session::default();
    block_on(async {
        let (mut refused, mut query) = (Vec::new(), Query::default());
        for mail in mails {
            client.next_query(&mut query);
            refused.push(session.send(&client, &query, Some(mail), |_, _| {}).await?);
        }
        Ok(refused)
    })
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
