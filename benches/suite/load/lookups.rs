//! Clients of the protocols in which a request gets one reply, on a connection that stays open.

use std::borrow::Cow;
use std::io::Write;
use std::net::Ipv6Addr;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use data_encoding::BASE32_NOPAD;
use memchr::{memchr, memmem};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::client::{Client, Envelope};
use super::connection::Connection;
use crate::lists::{Field, Query, Shape, mailbox_hash};
use crate::protocol::{Protocol, Socket, ZONE};

const BATCH: usize = 10_000;

/// The attributes of Postfix 3.7's policy requests that no query changes.
const POLICY_ATTRIBUTES: &str = "request=smtpd_access_policy\nprotocol_state=RCPT\n\
    protocol_name=ESMTP\nclient_port=40312\nserver_address=192.0.2.25\n\
    server_port=25\nrecipient_count=0\nqueue_id=\nsize=2048\n\
    etrn_domain=\nstress=\nsasl_method=\nsasl_username=\nsasl_sender=\nccert_subject=\n\
    ccert_issuer=\nccert_fingerprint=\nccert_pubkey_fingerprint=\nencryption_protocol=TLSv1.3\n\
    encryption_cipher=TLS_AES_256_GCM_SHA384\nencryption_keysize=256\npolicy_context=\n";
const ESCAPED_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'=').add(b';');

pub(super) async fn run(client: &mut Client) -> Result<()> {
    let protocol = client.protocol;
    let mut connection = match (&client.socket, protocol) {
        (Socket::Inet(address), Protocol::Dns) => Connection::datagrams(*address).await?,
        (socket, _) => Connection::connect(socket)?,
    };
    let mut queries = Vec::new();
    queries.resize_with(if protocol == Protocol::HttpBatch { BATCH } else { 1 }, Query::default);
    let (mut out, verdict_key) = (Vec::new(), memmem::Finder::new(r#""verdict":""#));
    loop {
        queries.iter_mut().for_each(|query| client.next_query(query));
        write_request(client, &queries, &mut out)?;
        let asked_at = Instant::now();
        connection.send(&mut out).await?;
        let reply = connection.receive(|bytes| reply_length(protocol, bytes)).await?;
        if matches!(protocol, Protocol::Http | Protocol::HttpBatch) {
            let mut places = verdict_key.find_iter(reply);
            for query in &queries {
                let Some(place) = places.next() else { bail!("{}", reply.escape_ascii()) };
                let verdict = &reply[place + verdict_key.needle().len()..];
                client.check(query, is_blocked(protocol, verdict)?)?;
            }
        } else {
            client.check(&queries[0], is_blocked(protocol, reply)?)?;
        }
        if client.is_done(asked_at) {
            return Ok(());
        }
    }
}

fn write_request(client: &Client, queries: &[Query], out: &mut Vec<u8>) -> Result<()> {
    let (Query { value, recipient, .. }, shape) = (&queries[0], client.queries.list.shape);
    match client.protocol {
        Protocol::Policy => {
            let Envelope { sender, address, host, helo } = Envelope::with(shape.field(), value);
            write!(
                out,
                "{POLICY_ATTRIBUTES}client_address={address}\nclient_name={host}\n\
                 reverse_client_name={host}\nhelo_name={helo}\ninstance=5f1.{:x}.0\n\
                 sender={sender}\nrecipient={recipient}\n\n",
                client.answers
            )?;
        }
        Protocol::Socketmap => {
            let map = shape.field().name();
            write!(out, "{}:{map} {value},", map.len() + 1 + value.len())?;
        }
        Protocol::TcpTable => writeln!(out, "get {value}")?,
        Protocol::Http => {
            write!(out, "GET /v1/check?address={}", utf8_percent_encode(value, ESCAPED_IN_URL))?;
            if shape.field() != Field::Sender {
                write!(out, "&field={}", shape.field().name())?;
            }
            out.extend_from_slice(b" HTTP/1.1\r\nHost: localhost\r\n\r\n");
        }
        Protocol::HttpBatch => {
            let senders: Vec<&str> = queries.iter().map(|query| &*query.value).collect();
            let body = format!(r#"{{"addresses":["{}"]}}"#, senders.join(r#"",""#));
            out.extend_from_slice(b"POST /v1/check HTTP/1.1\r\nHost: localhost\r\n");
            out.extend_from_slice(b"Content-Type: application/json\r\n");
            write!(out, "Content-Length: {}\r\n\r\n{body}", body.len())?;
        }
        Protocol::Dns => write_dns_query(client, &dns_name(shape, value), out),
        Protocol::Milter | Protocol::MilterBigHeaders => unreachable!("it has its own client"),
    }
    Ok(())
}

/// The name within the zone that asks about a value of this shape.
pub fn dns_name(shape: Shape, value: &str) -> Cow<'_, str> {
    match (shape.field(), value.split_once('@')) {
        (_, Some((_, domain))) if shape == Shape::Domains => domain.into(),
        (_, Some(_)) => (BASE32_NOPAD.encode(&mailbox_hash(value)) + "._email").into(),
        (Field::ClientAddress, _) if value.contains(':') => {
            let address: Ipv6Addr = value.parse().expect("it was generated");
            let digits = format!("{:032x}", address.to_bits());
            digits.chars().rev().flat_map(|digit| ['.', digit]).skip(1).collect()
        }
        (Field::ClientAddress, _) => value.rsplit('.').collect::<Vec<_>>().join(".").into(),
        _ => value.into(),
    }
}

fn write_dns_query(client: &Client, name: &str, out: &mut Vec<u8>) {
    out.extend((client.answers as u16).to_be_bytes());
    out.extend([0, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
    for label in name.split('.').chain(ZONE.split('.')) {
        out.push(label.len() as u8);
        out.extend_from_slice(label.as_bytes());
    }
    out.extend([0, 0, 1, 0, 1]);
}

fn reply_length(protocol: Protocol, bytes: &[u8]) -> Option<usize> {
    let number = |digits| str::from_utf8(digits).ok()?.parse::<usize>().ok();
    match protocol {
        Protocol::Policy => bytes.ends_with(b"\n\n").then_some(bytes.len()),
        Protocol::TcpTable => Some(memchr(b'\n', bytes)? + 1),
        Protocol::Socketmap => {
            let colon = memchr(b':', bytes)?;
            Some(colon + number(&bytes[..colon])? + 2)
        }
        Protocol::Http | Protocol::HttpBatch => {
            let (mut start, mut body) = (0, None);
            for end in memchr::memchr_iter(b'\n', bytes) {
                match bytes[start..end].trim_ascii_end() {
                    [] => return Some(end + 1 + body?),
                    line => body = body.or_else(|| number(line.strip_prefix(b"content-length: ")?)),
                }
                start = end + 1;
            }
            None
        }
        _ => (!bytes.is_empty()).then_some(bytes.len()),
    }
}

fn is_blocked(protocol: Protocol, reply: &[u8]) -> Result<bool> {
    let (text, pass, blocks): (_, &str, &[&str]) = match protocol {
        Protocol::Policy => (reply, "action=DUNNO", &["action=5", "action=REJECT"]),
        Protocol::TcpTable => (reply, "500 ", &["200 5", "200 REJECT"]),
        Protocol::Socketmap => {
            let text = &reply[memchr(b':', reply).map_or(0, |colon| colon + 1)..];
            (text, "NOTFOUND", &["OK 5", "OK REJECT"])
        }
        Protocol::Dns => {
            let [_, _, _, flags, _, _, _, answers, ..] = *reply else { bail!("a short reply") };
            ensure!(matches!(flags & 0xf, 0 | 3), "DNS response code {}", flags & 0xf);
            return Ok(answers > 0);
        }
        _ => (reply, "pass", &["block"]),
    };
    let is_blocked = blocks.iter().any(|start| text.starts_with(start.as_bytes()));
    ensure!(is_blocked || text.starts_with(pass.as_bytes()), "unexpected {}", text.escape_ascii());
    Ok(is_blocked)
}
